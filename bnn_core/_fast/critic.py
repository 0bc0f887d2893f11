"""The gradient of APD's critic, nearly all of whose weights are in its first layer, a = W x + b.

Autograd builds three gradients of W's size and adds them. But the critic's slope is u W, where u is its slope
in a, so all three are sums of outer products, and one matrix product makes them together.
"""

import torch
from torch import Tensor, nn

COLUMNS = 2048  # of a block that stays in the processor's cache


def _wide_product(left: Tensor, right: Tensor) -> Tensor:
    product = left.new_empty(len(left), right.shape[1])
    for block, out in zip(right.split(COLUMNS, 1), product.split(COLUMNS, 1), strict=True):
        torch.mm(left, block, out=out)
    return product


def backward(critic: nn.Module, real: Tensor, fake: Tensor, share: Tensor, penalty: float) -> Tensor | None:
    """As `distill.apd.critic_backward`, on the CPU, for a critic that holds no gradient yet."""
    first = critic[0] if type(critic) is nn.Sequential else None
    if not (type(first) is nn.Linear and real.is_cpu) or first.weight.grad is not None:
        return None
    rest, n = nn.Sequential(*list(critic.children())[1:]), len(real)
    rows = real.new_empty(3 * n, real.shape[1])  # the right-hand factors: both kinds of input, and the slopes
    inputs, slope = torch.cat([fake, real], out=rows[: 2 * n]), rows[2 * n :]
    with torch.no_grad():
        a = first(inputs)
    between = a.requires_grad_()[n:].lerp(a[:n], share)
    (u,) = torch.autograd.grad(rest(between).sum(), between, create_graph=True)
    with torch.no_grad():
        torch.mm(u, first.weight, out=slope)
        length, pull = slope.norm(dim=1), slope @ first.weight.T
        # The penalty's gradient is `stretch` times the slope, and so `stretch * pull` in u.
        stretch = torch.where(length > 0, 2 * penalty * (1 - 1 / length) / n, 0)[:, None]
    on_fake, on_real = rest(a).chunk(2)
    distance = (on_fake - on_real).mean()
    (distance + (u * stretch * pull).sum()).backward(inputs=[a, *rest.parameters()])
    assert a.grad is not None
    first.weight.grad = _wide_product(torch.cat([a.grad, stretch * u.detach()]).T.contiguous(), rows)
    first.bias.grad = a.grad.sum(0)
    return distance.detach() + penalty * (length - 1).square().mean()
