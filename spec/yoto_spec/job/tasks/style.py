"""The config of the task `style`."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, field_validator

from yoto_spec.datasets import Column, Profile
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.tasks.config import TaskConfig, picture_column
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.names import Name

#: A job chooses among these, so that it can make no server fetch an address or read a path.
FeatureNetwork = Literal["timm/vgg16.tv_in1k", "timm/resnet18.a1_in1k"]

_CONTENT = Term(weight=Range(low=0.5, high=2))
_STYLE = Term(weight=Range(low=0.03, high=30), alternative=True)
_SMOOTHNESS = Term(weight=Range(low=0.003, high=3))


class StyleConfig(TaskConfig):
    """Repaint photos in the style of one or more pictures."""

    kind: Literal["style"]
    #: For each style, the name of its term and the uploaded dataset that holds its one picture.
    styles: dict[Name, str] = Field(min_length=1, max_length=16)
    #: The pretrained network whose features the losses compare.
    features: FeatureNetwork = "timm/vgg16.tv_in1k"
    #: The channels of the first convolution; the residual blocks have twice as many.
    width: int = Field(default=32, ge=1, le=128)
    #: The side that photos are resized to in training: by default 256 on a GPU and 64 on a CPU.
    image_size: int | None = Field(default=None, ge=16, le=1024)
    #: Each style's picture is resized to the area of a square with this side: by default 384 on a GPU and
    #: 128 on a CPU. Larger gives broader strokes.
    style_size: int | None = Field(default=None, ge=32, le=1024)

    @field_validator("styles")
    @classmethod
    def _own_names(cls, styles: dict[str, str]) -> dict[str, str]:
        for name in ("content", "smoothness"):
            if name in styles:
                raise ValueError(f"{quote(name)} is already a term of this task; give the style another name")
        return styles

    def terms(self, data: Profile) -> dict[str, Term]:
        self.columns(data)
        return {"content": _CONTENT, **dict.fromkeys(self.styles, _STYLE), "smoothness": _SMOOTHNESS}

    def columns(self, data: Profile) -> list[Column]:
        return [picture_column(data, self.kind)]

    @property
    def datasets(self) -> dict[str, str]:
        return {f"styles.{name}": dataset for name, dataset in self.styles.items()}

    def check(self, space: WeightSpace, datasets: Mapping[str, Profile]) -> None:
        for style in self.styles:
            data = datasets[f"styles.{style}"]
            has_pictures = any(column.image_shape for column in data.columns)
            pictures = data.rows if has_pictures else 0
            if pictures != 1:
                raise InvalidInput(
                    f"task.styles.{style}: the dataset {quote(self.styles[style])} holds "
                    f"{pictures or 'no'} pictures; upload one picture as a dataset of its own"
                )
