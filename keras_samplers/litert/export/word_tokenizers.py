"""Rebuilds `TextVectorization` and KerasHub's WordPiece in the `tokenizers` library."""

import sys
import unicodedata
from typing import Any

import keras
import tokenizers
from tokenizers import AddedToken, Regex, decoders, normalizers, pre_tokenizers

from keras_samplers.litert.export import standardizing

# The characters at which WordPiece splits, as BERT defines them.
_WHITESPACE = r"[ \p{Cc}\p{Cf}]"
_PUNCTUATION = r"!-/:-@\[-`{-~\p{P}"
_CJK = (
    r"\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}"
    r"\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}"
)
_BOUNDARY = "\n"  # Between words. It is whitespace, so no word holds one.


def from_text_vectorization(
    layer: keras.layers.TextVectorization, encodes: bool
) -> tokenizers.Tokenizer:
    """A tokenizer with the layer's words. If it `encodes`, it also standardizes."""
    config = layer.get_config()
    words = [str(word) for word in layer.get_vocabulary()]
    word_ids = {word: word_id for word_id, word in enumerate(words)}
    unknown_word = words[1]
    copy = tokenizers.Tokenizer(tokenizers.models.WordLevel(word_ids, unknown_word))
    if encodes:
        if callable(config["split"]):
            raise ValueError("its `split` is a function")
        steps = standardizing.normalizers_for(config["standardize"])
        copy.normalizer = normalizers.Sequence(steps)
    if config["split"] == "character":
        copy.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
        copy.decoder = decoders.Fuse()
    else:
        copy.pre_tokenizer = pre_tokenizers.Split(Regex(r"[ \t-\r]+"), "removed")
    return copy


def from_word_piece(original: Any) -> tokenizers.Tokenizer:
    """A tokenizer that acts like KerasHub's `WordPieceTokenizer`."""
    pieces = original.get_vocabulary()
    model = tokenizers.models.WordPiece(
        {piece: piece_id for piece_id, piece in enumerate(pieces)},
        unk_token=original.oov_token,
        continuing_subword_prefix=original.suffix_indicator,
    )
    copy = tokenizers.Tokenizer(model)
    steps = []
    if original.strip_accents:
        steps += [normalizers.NFD(), normalizers.Replace(Regex(r"\p{Mn}"), "")]
    # Folding may bring spaces and punctuation into a word, so words are marked first.
    alone = f"[{_PUNCTUATION}{_CJK if original.split_on_cjk else ''}]"
    boundaries = rf"(?<=.)(?={alone})|(?<={alone})(?=.)"
    steps.append(normalizers.Replace(Regex(_WHITESPACE), _BOUNDARY))
    steps.append(normalizers.Replace(Regex(boundaries), _BOUNDARY))
    if original.lowercase:
        steps += _case_folding(set("".join(pieces)))
    copy.normalizer = normalizers.Sequence(steps)
    copy.pre_tokenizer = pre_tokenizers.Split(_BOUNDARY, "removed")
    copy.decoder = decoders.WordPiece(original.suffix_indicator, cleanup=False)
    if original.special_tokens_in_strings:
        listed = original.get_config().get("special_tokens") or ()
        names = [*original.special_tokens, *listed]
        copy.add_tokens([AddedToken(x, normalized=False) for x in names if x in pieces])
    return copy


def _case_folding(alphabet: set[str]) -> standardizing.Normalizers:
    """Unicode's `NFKC_Casefold`, for words that can be spelled in `alphabet`."""
    irregular = []
    for character in map(chr, range(sys.maxunicode + 1)):
        folded = character.casefold()
        if folded != character == character.lower():  # As for the German sharp s.
            composed = unicodedata.normalize("NFKC", folded)
            if character in alphabet or set(composed) <= alphabet:
                irregular.append(normalizers.Replace(character, folded))
    ignorable = normalizers.Replace(Regex(r"\p{Default_Ignorable_Code_Point}"), "")
    compose = normalizers.NFKC()
    return [compose, normalizers.Lowercase(), *irregular, compose, ignorable]
