"""From files to tensors: readers give a `Dataset`, which is split and then encoded."""
