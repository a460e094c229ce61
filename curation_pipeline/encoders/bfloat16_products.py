"""Running any float32 torch model with its large matrix products in bfloat16, on a CPU that has instructions for them.

Nearly all of a transformer's work is in its linear layers and its attention. Only their operands and results are
rounded to bfloat16. Their sums, the residual stream and the norms stay in float32, so that errors do not pile up
from block to block. The products go to oneDNN, a part of torch, so nothing is installed, converted or compiled, and the
model itself is not changed.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

# Below these sizes a product has little time to save, and rounding its operands and calling oneDNN may cost more.
_MIN_LAYER_WIDTH = 256
_MIN_ATTENTION_TOKENS = 128
_TYPICAL_ROWS = 1024  # oneDNN lays weights out for about this many input rows, and then takes any number
_LOGITS_AT_ONCE = 1 << 19  # 1 MiB in bfloat16, so that they stay in a core's cache

_packed_weights = WeakTensorKeyDictionary()
"""For each living parameter: its state when it was packed, and the packed copies of its parts by offset and shape."""


class _DeferredLayer(NamedTuple):
    """A linear layer that was called but has not run yet, and the tensor that the model holds as its output."""

    inputs: torch.Tensor
    packed_weight: torch.Tensor
    bias: torch.Tensor | None
    output: weakref.ref[torch.Tensor]


class Bfloat16Products(TorchFunctionMode):
    """A context in which this thread's linear layers and attention multiply in bfloat16. It gives no gradients.

    A linear layer is deferred until the model's next call of torch. If that is a GELU of its output, oneDNN does both
    in one step, which spares torch's slow GELU and two passes over the model's largest tensor. Until the layer has run
    its output reads as NaN, so code that reads it from outside Python, as TorchScript does, cannot go wrong unseen.
    """

    def __init__(self) -> None:
        super().__init__()
        self._deferred: _DeferredLayer | None = None

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._run_deferred_layer()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Is called by torch in place of each of its functions, with this context switched off meanwhile."""
        kwargs = kwargs or {}
        layer = self._deferred
        if func is F.gelu and layer and args and args[0] is layer.output():
            # The result stays in bfloat16, since what comes next is nearly always another linear layer.
            return _linear(layer.inputs, layer.packed_weight, layer.bias, gelu=kwargs.get("approximate", "none"))
        self._run_deferred_layer()

        if func is F.linear:
            return self._defer_layer(*args, **kwargs)
        if func is F.scaled_dot_product_attention:
            return _attention(*args, **kwargs)
        if func is F.multi_head_attention_forward and hasattr(torch.overrides, "redispatch_function"):
            with self:  # it has linear layers inside, which an older torch gives no way to reach
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)

    def _defer_layer(self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        """Stands in for `F.linear`. Returns the float32 tensor [..., outputs] that is to hold the layer's output."""
        packed_weight = _packed(weight)
        if packed_weight is None:
            return F.linear(input.float(), weight, bias)
        output = weight.new_full((), math.nan).expand(*input.shape[:-1], len(weight))
        self._deferred = _DeferredLayer(input, packed_weight, bias, weakref.ref(output))
        return output

    def _run_deferred_layer(self) -> None:
        """Fills in the deferred layer's output, unless the model has let go of it, as it does after a GELU."""
        layer = self._deferred
        self._deferred = None
        if layer and (output := layer.output()) is not None:
            output.data = _linear(layer.inputs, layer.packed_weight, layer.bias).float()


def _packed(weight: torch.Tensor) -> torch.Tensor | None:
    """Returns a layer's weight [outputs, inputs] in oneDNN's bfloat16 layout. The copy lives as long as the parameter.

    Returns None for a narrow layer, and for a weight that is neither a parameter nor a slice of one: that is computed
    anew in each pass, and would have to be packed anew too.
    """
    parameter = weight if weight._base is None else weight._base
    if not isinstance(parameter, torch.nn.Parameter) or weight.ndim != 2 or min(weight.shape) < _MIN_LAYER_WIDTH:
        return None
    # A parameter that was made in inference mode keeps no count of its changes.
    state = (parameter.data_ptr(), None if parameter.is_inference() else parameter._version)
    packed_state, parts = _packed_weights.get(parameter, (None, {}))
    if packed_state != state:
        parts = {}
        _packed_weights[parameter] = (state, parts)
    part = (weight.storage_offset(), weight.shape, weight.stride())
    if part not in parts:
        parts[part] = _pack(weight)
    return parts[part]


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Stands in for `F.scaled_dot_product_attention`. Operands and result are float32 [n, heads, tokens, width].

    Only plain self-attention is done in bfloat16. torch's own kernel for that type is not used, since without AMX it
    leaves the products to MKL, which is slow on AMD's CPUs.
    """
    is_plain = attn_mask is None and not (dropout_p or is_causal) and query.shape == key.shape == value.shape
    if not is_plain or query.ndim != 4 or query.shape[2] < _MIN_ATTENTION_TOKENS:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    _, heads, tokens, width = query.shape
    scale = width**-0.5 if scale is None else scale
    images_at_once = max(_LOGITS_AT_ONCE // (heads * tokens * tokens), 1)
    # The model next joins each token's heads, which in this layout needs no copy.
    attended = torch.empty_like(value.transpose(1, 2), memory_format=torch.contiguous_format).transpose(1, 2)
    for start in range(0, len(query), images_at_once):
        images = slice(start, start + images_at_once)
        # Softmax ignores what all keys have in common. Without it the logits are smaller, and rounding costs less.
        centred_keys = key[images] - key[images].mean(2, keepdim=True)
        logits = _matmul(_rounded(query[images]), _rounded(centred_keys.mul_(scale)).mT)
        attended[images] = _matmul(logits.softmax(-1), _rounded(value[images]))
    return attended


def _rounded(values: torch.Tensor) -> torch.Tensor:
    return values.to(torch.bfloat16, memory_format=torch.contiguous_format)


# The three calls of oneDNN. Each sums in float32, and rounds the result to bfloat16.


def _pack(weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(_rounded(weight), _TYPICAL_ROWS)


def _linear(
    inputs: torch.Tensor, packed_weight: torch.Tensor, bias: torch.Tensor | None, gelu: str | None = None
) -> torch.Tensor:
    """Returns bfloat16 [..., outputs]. With `gelu`, which is "none" or "tanh" as in `F.gelu`, that is applied too."""
    activation = "gelu" if gelu else "none"
    return torch.ops.mkldnn._linear_pointwise(_rounded(inputs), packed_weight, bias, activation, [], gelu)


def _matmul(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left @ right
