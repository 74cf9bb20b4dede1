"""From logits to a token: processors, truncation, drawing and the random hash.

Everything that runs in the loop is a pure function of tensors. In shapes, `R` is the
number of rows, `V` the size of the vocabulary and `T` the length of the token buffer.
"""
