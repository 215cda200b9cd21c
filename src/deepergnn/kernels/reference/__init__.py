"""Plain PyTorch for any dtype and device, differentiable to any order by autograd."""
