"""A reduction followed by an Expression of each element and its statistics: a softmax or a norm."""

from dataclasses import dataclass

from ..core.builder import PlanBuilder
from ..core.op import Op
from ..core.splitting import Box, Shape, broadcast_box
from ..core.tensor_info import TensorInfo
from .elementwise import ElementwiseOp
from .expression import Expression
from .reduction import FIELDS, plan_reduction, reduced_shape


@dataclass(frozen=True)
class NormalizeOp(Op):
    """An Op that reduces src to statistics, and then transforms each element with them.

    Attributes:
        function: The reduction, a key of `FIELDS` such as "moments" or "softmax".
        axes: The axes of src to reduce.
        expression: The formula for dst. It reads the inputs and the reduction's `FIELDS` by name.
    """

    function: str
    axes: Shape
    expression: Expression

    @property
    def whole_axes(self) -> Shape:
        """The reduced axes, which a part must span to get the right statistics."""
        return self.axes

    def plan(self, builder: PlanBuilder) -> None:
        """Plan the reduction into scratch, and then the elementwise pass."""
        states = plan_reduction(builder, self.function, self.inputs["src"], self.axes)
        shape = reduced_shape(self.dst.shape, self.axes, keepdim=True)
        fields = {name: TensorInfo(shape, dtype) for name, dtype in FIELDS[self.function].items()}
        builder.run(ElementwiseOp({**self.inputs, **fields}, self.dst, self.expression), **states)

    def sources(self, box: Box) -> dict[str, Box]:
        """Return the box of each input that broadcasts to a box of dst."""
        return {name: broadcast_box(box, info.shape) for name, info in self.inputs.items()}
