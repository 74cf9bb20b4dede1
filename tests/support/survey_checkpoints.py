"""Counts how tiny checkpoints compare with Transformers.

python -m tests.support.survey_checkpoints configs FILE.jsonl
python -m tests.support.survey_checkpoints sweep [MODEL_TYPE ...]

Each line of the file has a `name`, a `config`, and whether it `must_load`.
"""

import argparse
import collections
import json
import tempfile
import warnings
from pathlib import Path

from keras_samplers.models.checkpoints.refusals import CheckpointError
from tests.support import config_sweep, peer_checkpoints
from tests.support.tiny_configs import TINY_CONFIGS


def attempt(label, function, *arguments):
    """Returns `function(*arguments, new_folder)`, or "wrong" or "crashed"."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            return function(*arguments, Path(folder))
        except Exception as error:
            print(f"  {label}: {type(error).__name__}: {str(error)[:400]}", flush=True)
            is_wrong = isinstance(error, peer_checkpoints.Mismatch)
            return "wrong" if is_wrong else "crashed"


def try_config(row, resaved, folder):
    peer_checkpoints.write(folder, row["config"], resaved=resaved)
    try:
        ours = peer_checkpoints.load(folder)
    except ValueError as error:
        if row["must_load"] or not isinstance(error.__cause__, CheckpointError):
            raise
        print(f"  {row['name']}: {error.__cause__}", flush=True)
        return "refused"
    peer_checkpoints.compare(ours, peer_checkpoints.load_peer(folder))
    return "equal"


def survey_configs(path):
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    for title, resaved in (("As published", False), ("Saved again", True)):
        outcomes = [attempt(row["name"], try_config, row, resaved) for row in rows]
        print(f"{title}: {dict(collections.Counter(outcomes))}", flush=True)


def survey_sweep(model_type):
    """Counts keys. One that is refused at some values counts as honoured too."""
    baseline = attempt(model_type, config_sweep.baseline_of, model_type)
    outcomes_by_key = collections.defaultdict(set)
    changes = config_sweep.changes_of(model_type)
    for change in changes:
        outcome = attempt(change, config_sweep.outcome, change, baseline)
        outcomes_by_key[change.section, change.key].add(outcome)
    counts = collections.Counter()
    for outcomes in outcomes_by_key.values():
        counts.update(outcomes - {"invalid", "harmless"} or [min(outcomes)])
    print(f"{model_type}, {len(changes)} changes: {dict(sorted(counts.items()))}")


def main():
    import transformers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey", choices=["configs", "sweep"])
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "These keys of config.json")
    if arguments.survey == "configs":
        survey_configs(*arguments.names)
    else:
        for model_type in arguments.names or TINY_CONFIGS:
            survey_sweep(model_type)


if __name__ == "__main__":
    main()
