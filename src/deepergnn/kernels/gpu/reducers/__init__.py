"""The aggregators of DeeperGCN, as records of the functions that the loops call.

Forward, `single` turns messages into states, `absorb` joins a block of them to a row's, and
`result` reads the answer off. Backward, `coefficients` boils a receiver's state and gradient down
to `num_coefficients` blocks, from which `message_grad` rebuilds each edge's gradient and its share
of the gradient of t or p.

These are the CPU's shifted reducers. Its direct ones have no twin here, since falling back from
them takes a decision on the host.
"""
