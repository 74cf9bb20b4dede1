import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";

/**
 * Turns a conversation into ids, with a file's own template and tokenizer.
 *
 * A message that spells a special token must stay text. So this tokenizer knows the
 * special tokens only after a secret mark, which those that the template writes get.
 */
export class ChatPrompts {
  constructor({ chat_template: template, tokenizer: files }) {
    if (!template || !files?.["tokenizer.json"]) {
      throw new Error("This page needs a model with a chat template and a tokenizer.json.");
    }
    const definition = JSON.parse(files["tokenizer.json"]);
    const config = JSON.parse(files["tokenizer_config.json"] ?? "{}");
    const special = definition.added_tokens.filter((token) => token.special);
    const longestFirst = special.map((token) => token.content).sort((a, b) => b.length - a.length);
    this.mark = `<${crypto.getRandomValues(new Uint32Array(4)).join("")}>`;
    this.pattern = new RegExp(`(${this.mark})?(${longestFirst.map(RegExp.escape).join("|") || "(?!)"})`, "g");
    if (definition.model.type === "Unigram" && definition.model.byte_fallback) {
      throw new Error("The JavaScript tokenizer has no byte fallback for a Unigram model.");
    }
    for (const token of special) {
      token.content = this.mark + token.content;
      const piece = definition.model.type === "Unigram" && definition.model.vocab[token.id];
      if (piece) piece[0] = token.content; // Such a model would find the token in any text.
    }
    this.tokenizer = new Tokenizer(definition, config);
    this.template = new Template(template);
    const named = Object.entries(config).filter(([name]) => name.endsWith("_token"));
    this.namedTokens = Object.fromEntries(named.map(([name, token]) => [name, token?.content ?? token]));
  }

  encode(messages) {
    // In the messages the marks are put on, and in the whole prompt they are swapped.
    const swapMarks = (text) => text.replace(this.pattern, (_, mark, token) => (mark ? token : this.mark + token));
    const prompt = this.template.render({
      ...this.namedTokens,
      messages: messages.map((message) => ({ ...message, content: swapMarks(message.content) })),
      add_generation_prompt: true,
    });
    return this.tokenizer.encode(swapMarks(prompt), { add_special_tokens: false }).ids;
  }
}
