"""The aggregators of DeeperGCN, as records whose methods the loops call.

Forward, `single` turns a message into a state, `merge` joins two states and `result` reads the
answer off. Backward, `coefficients` boils a receiver's state and gradient down to
`num_coefficients` vectors, from which `message_grad` rebuilds each edge's gradient and its share of
the gradient of t or p.

A reducer with `num_kept > 0` also has `keep` and `restore`, which carry the state to the backward
pass; the others walk the edges again. `unsafe` is nonzero where a result cannot be trusted.
"""
