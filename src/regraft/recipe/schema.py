"""Every setting of a run, declared once. docs/settings.md is generated from this file."""

import re
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from regraft.images.framing import (
    MAX_SIDE,
    WHOLE_PICTURE,
    Fit,
    Interpolation,
    Region,
    check_region,
)
from regraft.images.levels import Bands, ValueRange, check_bands, check_value_range
from regraft.recipe.space import Space
from regraft.recipe.targets import Target
from regraft.scoring.metrics import MetricName

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"


def _height_and_width(size: Any) -> Any:
    if isinstance(size, str) and (match := re.fullmatch(r"\s*(\d+)(?:\s*[xX×]\s*(\d+))?\s*", size)):
        return match[1], match[2] or match[1]
    if isinstance(size, str):
        raise ValueError("give one number, such as 224, or height and width, such as 128x384")
    return (size, size) if isinstance(size, int) else size


def _seconds(budget: Any) -> Any:
    if not isinstance(budget, str):
        return budget
    if not (match := re.fullmatch(r"\s*([\d.]+)\s*(s|sec|m|min|h|)\s*", budget.lower())):
        raise ValueError("give a time, such as 90s, 5m or 1h")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1], 1)


def _several(value: Any) -> Any:
    return (value,) if isinstance(value, str | int | float) else value


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give the smaller number first")
    return bounds


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Side = Annotated[int, Field(ge=8, le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_height_and_width)]
Several = BeforeValidator(_several)
Precision = Literal["bf16", "fp16", "fp32"]
HeadKind = Literal["pooled", "position", "patches"]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def changed(self, **values: Any) -> Self:
        return self.model_validate({**dict(self), **values})


class Data(Section):
    """How the images are labelled and split."""

    labels: str | None = None
    """A table's label column, or a regular expression that finds the label in a file's name.
    Unset: class folders, or a column with a usual name."""
    group: str | None = None
    """A column, or a regular expression on the path. Images with the same value stay on one side
    of every split. Unset: a column with a usual name, if there is one."""
    guess_groups: bool = True
    """Find the images that show one thing, from their looks, names, folders, times and columns,
    and keep them together. Off: only copies and your own groups are kept together."""
    image_column: str | None = None
    """A table's column of paths or ids. Unset: one with a usual name."""
    split_column: str | None = None
    """A table's column of splits. Unset: one with a usual name, if there is one."""
    separator: Literal["comma", "semicolon", "pipe", "space", "off"] | None = None
    """What parts several labels in one cell. Unset: what the cells show."""
    images: str | None = None
    """The folder or URL that a table's images are under. Unset: the table's own."""
    ignore_tables: bool = False
    """Read class folders, whatever tables, lists or annotations lie beside them."""
    boxes: bool | None = None
    """Make each annotated box an example. Off: whole images, with the labels of their boxes.
    Unset: on, unless the images are in class folders."""
    near_duplicates: bool = True
    """Also treat resized and re-saved copies as one image."""
    class_names: str | None = None
    """A file of readable names for the labels: JSON, or text with one name a line."""
    limit: Count | None = None
    """Use at most so many images outside the held-out splits. A budget may set it."""
    unlabelled: str | None = None
    """A folder of more images, which a train stage's teacher labels for it. Those that are related
    to held-out images are left out."""
    unlabelled_limit: Count | None = None
    """Use at most so many of them. The planner may set it."""
    pilot: Count | None = None
    """So many images are never held out. Recipes of 0.1.0 have it for the images of a pilot."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share held out when the data has no held-out split. Unset: 0.2, up to 20,000 images;
    or every image scored out of fold if there are at most 2,000 and the only stage is a probe."""
    choose_on: Literal["train", "validation"] = "train"
    """Where epochs, stages and the temperature are chosen when the only other split is
    `validation`. Choosing on it leaves no held-out score. `test` is never used for choices."""
    choice_fraction: Fraction | None = None
    """The share of `train` set aside for choices when no validation split serves. Unset: 0.15,
    up to 10,000 images, if any stage has a choice to make, else none."""


class Vgg(Section):
    """Options of the networks `vgg-a` to `vgg-e`, which train from scratch."""

    batch_norm: bool = False
    """Batch norm after each convolution."""
    activation: Literal["relu", "leaky_relu", "gelu", "silu"] = "relu"
    """`leaky_relu` has slope 0.2."""
    top: Literal["classic", "pool"] = "classic"
    """Two layers of 4,096 units before the head, as in the paper, or an average pool."""


class Model(Section):
    """The backbone."""

    name: str | None = None
    """A timm name, a folder that timm saved, or `vgg-a` to `vgg-e`. Unset: the planner's."""
    pretrained: bool = True
    """Start from the published weights."""
    init: Literal["default", "kaiming"] = "default"
    """How a network that is not pretrained starts."""
    depth: Count | None = None
    """Keep only the first so many blocks of a transformer, or stages (2 to 4) of a ResNet or
    EfficientNet."""
    vgg: Vgg | None = None


class Head(Section):
    """The new layers on top of the backbone."""

    kind: HeadKind = "pooled"
    """What it reads. `pooled`: features averaged over the image. `position`: also where each
    feature is. `patches`: the few patches that respond most, for small details in large images."""
    hidden: Annotated[tuple[Count, ...], Several] = ()
    """Widths of hidden layers, each followed by ReLU. A probe needs none."""
    one_logit: bool = False
    """For two classes: one sigmoid output, the probability of the second."""
    dropout: Fraction = 0.0
    """Dropout before each linear layer."""
    init: Literal["default", "xavier", "kaiming", "zeros"] = "default"
    """How weights start. Biases start uniform within ±1/√fan-in, but for `zeros`."""


class Input(Section):
    """How an image becomes the network's input."""

    size: Size | None = None
    """`224`, or height and width as `"128x384"`. Unset: the planner's, at the images' own
    aspect ratio."""
    fit: Fit = "stretch"
    """`stretch` and `pad` keep the whole image; `crop` keeps its centre."""
    crop_fraction: Share = 0.875
    """For `crop`: the part of the short side that is kept. 0.875 is 224 of 256."""
    region: Annotated[Region, AfterValidator(check_region)] = WHOLE_PICTURE
    """Left, top, right and bottom of the part to use. The lower half is `[0, 0.5, 1, 1]`."""
    interpolation: Interpolation | None = None
    """Unset: the backbone's own."""
    channels: Literal[1, 3] = 3
    """1 for grey input. A pretrained stem is summed over its channels."""
    value_range: Annotated[ValueRange, AfterValidator(check_value_range)] | None = None
    """The values that are black and white in images of over 8 bits, such as `[-1000, 400]`.
    Unset: found from the training images."""
    bands: Annotated[Bands, Several, AfterValidator(check_bands)] | None = None
    """One to three bands or pages to read, counted from 1, such as `[4, 3, 2]`. Unset: the
    first three."""
    mean: Annotated[tuple[float, ...], Several] | None = None
    """Subtracted from pixels scaled to 0–1: one number, or one a channel. Unset: the backbone's."""
    std: Annotated[tuple[Positive, ...], Several] | None = None
    """What they are then divided by. Unset: the backbone's."""

    @model_validator(mode="after")
    def _one_number_a_channel(self) -> Self:
        if any(v is not None and len(v) not in (1, self.channels) for v in (self.mean, self.std)):
            raise ValueError(f"mean and std take one number, or one a channel ({self.channels})")
        return self


class Augment(Section):
    """Random changes to training images, drawn for each image. Probes have `views` instead."""

    mirror: bool | Literal["if-safe"] = False
    """Swap left and right half of the time. `"if-safe"`: unless a trial on training images finds
    that it turns one class into another."""
    flip: bool | Literal["if-safe"] = False
    """The same for top and bottom."""
    pad_crop: Annotated[int, Field(ge=0)] = 0
    """Pad with so many pixels, then crop back at random."""
    fill: Literal["black", "reflect"] = "black"
    """What fills the space that padding, rotation or zoom leaves."""
    crop_area: Annotated[tuple[Share, Share], AfterValidator(_ascending)] | None = None
    """Random resized crop: the least and most of the area to keep, stretched by up to 4:3."""
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Most degrees of rotation, either way."""
    shear: Annotated[float, Field(ge=0, le=60)] = 0.0
    """Most degrees of horizontal shear, either way."""
    scale: Annotated[tuple[Positive, Positive], AfterValidator(_ascending)] = (1.0, 1.0)
    """Least and most zoom."""
    brightness: Fraction = 0.0
    """Colour jitter: brightness is multiplied by 1 ± at most this."""
    contrast: Fraction = 0.0
    """The same for contrast."""
    saturation: Fraction = 0.0
    """The same for saturation."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Most turn of the colour wheel, either way; 0.5 is half of it."""
    mixup: NonNegative = 0.0
    """Blend pairs of images and their labels, in a ratio drawn from Beta(mixup, mixup)."""


class Decisions(Section):
    """Thresholds for a stated need. They are chosen with the temperature, and kept in the model."""

    min_recall: dict[str, Share] = {}
    """By class name, the share of its images that must be found, at the cost of false alarms."""
    min_accuracy: Share | None = None
    """Say "unsure" as often as it takes for the other predictions to be right this often."""
    unsure_below: Share | None = None
    """Answer "unsure" when the predicted class has less than this probability."""
    unknown_rate: Annotated[float, Field(ge=0, le=0.25)] = 0.005
    """An image that is unlike the training images is "unknown". This is the share of your own new
    images that may be called so. 0 turns the check off."""

    @property
    def need_images(self) -> bool:
        return bool(self.min_recall or self.min_accuracy)


class Teacher(Section):
    """Distillation: the stage also learns to give the outputs of a probe on a larger network."""

    name: str = DEFAULT_MODEL
    """Its backbone: a timm name, or a folder that timm saved."""
    size: Size | None = None
    """The size at which it sees each image. Unset: about the student's, and at least 126."""
    weight: Share = 0.8
    """Its share of the loss. The rest is for the labels."""


class StageSettings(Section):
    """What a stage needs. What it costs and how it runs is in `training/stage.py`."""

    trains: ClassVar[bool]  # it goes on from the weights it is given, and cannot cross-validate

    @property
    def makes_choices(self) -> bool:
        """Whether it needs images that are set aside to choose on."""
        return False

    @abstractmethod
    def describe(self) -> str:
        """Its part of the line that states the plan."""


class Probe(StageSettings):
    """Run the frozen backbone once, and solve for a head on its features. A patch head uses only
    `folds`, and a position head reads every depth."""

    trains: ClassVar[bool] = False

    kind: Literal["probe"] = "probe"
    depth_weights: Annotated[tuple[NonNegative, ...], Several, Field(min_length=1)] = (0, 0.4, 1)
    """Weights to try for the features of earlier depths, beside 1 for the final ones."""
    penalties: Annotated[tuple[Positive, ...], Several, Field(min_length=1)] = (0.3, 0.02, 0.001)
    """L2 penalties to try, against the summed loss on features of unit mean square length."""
    views: Literal[1, 2] = 1
    """With 2, the head also learns from each image mirrored, if that cross-validates better."""
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    """Folds of the cross-validation that chooses among them."""

    def describe(self) -> str:
        return "probe with mirrored views" if self.views > 1 else "probe"


class Train(StageSettings):
    """Gradient descent on chosen layers."""

    trains: ClassVar[bool] = True

    kind: Literal["train"] = "train"
    epochs: Count | Positive = 5
    """Passes over the training images. The last may be a fraction of one."""
    layers: Annotated[tuple[str, ...], Several, Field(min_length=1)] = ("all",)
    """`"all"`, `"head"`, or layer names from `regraft models NAME`. The head always trains."""
    batch_norm: Literal["update", "precise", "frozen"] = "update"
    """Whether trained layers update their batch-norm statistics. `precise` also measures them
    again after each epoch, on 128 plain training images. `frozen` keeps the features that a
    probe's head was solved on, which batch statistics of a new domain would shift at once."""
    batch_size: Count = 32
    """Images in one batch, over all devices. If memory runs out, it is taken in smaller passes."""
    accumulate: Count = 1
    """Batches whose gradients make one step."""
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    """`sgd` and `adam` add the decay to every gradient (L2). `adamw` decays weights directly,
    and spares biases and norms."""
    lr: Positive | Literal["find"] = 1e-4
    """The peak learning rate, or `"find"` to take it from a short range test."""
    rates: dict[str, Positive] = {}
    """Peak rates of their own for named layers or `head`."""
    layer_decay: Share = 1.0
    """Each block gets this fraction of the rate of the block above it."""
    momentum: Fraction = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: NonNegative = 0.0
    """See `optimizer`."""
    schedule: Literal["constant", "cosine", "one-cycle"] = "constant"
    """How the rate moves, step by step."""
    warmup: Fraction = 0.0
    """The share of steps in which the rate climbs to its peak. For `one-cycle`, 0 means 0.3."""
    label_smoothing: Fraction = 0.0
    """The share of each label spread over all classes."""
    clip: Positive | None = None
    """The largest gradient norm."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Score and keep a moving average of the weights, with this decay a step."""
    keep: Literal["best", "last"] = "best"
    """Which epoch becomes the model."""
    must_win: bool = True
    """Keep the model that the stage started from, unless the stage beats it."""
    keep_every: Count | None = None
    """Also save every Nth epoch as a model file in `checkpoints/`."""
    patience: Count | None = None
    """Stop after so many epochs without a new best."""
    stop_loss: Positive | None = None
    """Stop when the validation loss is under this."""
    log_every: Count | None = None
    """Report the running loss every so many steps."""
    compile: bool | None = None
    """Run the network through `torch.compile`. Unset: on CUDA, if the stage is long enough."""
    checkpoint_seconds: NonNegative = 300.0
    """Time between checkpoints inside an epoch."""
    teacher: Teacher | None = None

    @property
    def makes_choices(self) -> bool:
        return self.keep == "best" or self.patience is not None or self.stop_loss is not None

    def describe(self) -> str:
        verb = "learn from a teacher" if self.teacher else "train"
        return f"{verb} for {self.epochs:g} epoch{'s' * (self.epochs != 1)}"


AnyStage = Probe | Train


class Recipe(Section):
    """A whole run."""

    format: Literal[1] = 1
    """The version of this file format."""
    description: str = ""
    """One line for `regraft recipes`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the splits, the starting weights, the order of images and their augmentation."""
    precision: Precision | None = None
    """Of the backbone's arithmetic. Unset: `bf16` where the device has it natively, `fp16` on
    older CUDA cards, else `fp32`."""
    int8_features: bool | None = None
    """Solve a pooled head on features that a transformer computes in int8, on a CPU in `fp32`.
    The saved model is not rounded. It is turned off if it changes the features too much. Unset:
    on if that is faster, unless `precision` is set."""
    metric: MetricName | None = None
    """What epochs and stages are chosen by. Unset: `mean_average_precision` for multi-label
    data, `balanced_accuracy` with balancing, else `accuracy`."""
    balance: bool | None = None
    """Predict rare classes as if all were equally common. Unset: on if the metric is
    `balanced_accuracy` or `macro_f1`."""
    calibrate: bool = True
    """Calibrate the probabilities on the images used for choices, if there are any."""
    budget: Annotated[Positive, BeforeValidator(_seconds)] | None = None
    """The time that the whole run may take, but for downloads: seconds, `"90s"`, `"5m"`, `"1h"`."""
    max_megabytes: Positive | None = None
    """The largest that the exported file may be, in float. In int8 it is about a third of that."""
    max_milliseconds: Positive | None = None
    """The longest that the exported file may take for one image on this machine's CPU, in float."""
    plan_stages: bool = False
    """Let trials choose the head and the stages. On when no recipe, head or stage is given."""
    target: Target = "onnx"
    """What the model will be exported as. The planner keeps to networks and heads that can be."""
    start_from: str | None = None
    """A run folder, model file or state dict to take the starting weights from."""
    data: Data = Data()
    model: Model = Model()
    head: Head = Head()
    input: Input = Input()
    augment: Augment = Augment()
    decisions: Decisions = Decisions()
    search: Space = {}
    """The space that `regraft tune` searches, by recipe key. Empty: one around these settings."""
    stages: Annotated[
        tuple[Annotated[AnyStage, Field(discriminator="kind")], ...], Field(min_length=1)
    ] = (Probe(),)

    @model_validator(mode="after")
    def _probe_has_a_linear_head(self) -> Self:
        if self.head.hidden and any(isinstance(stage, Probe) for stage in self.stages):
            raise ValueError(
                "a probe solves a linear head, so head.hidden needs a recipe with train stages "
                'only, such as "frozen-binary" or "resnet-finetune"'
            )
        return self

    @property
    def trains(self) -> bool:
        return any(stage.trains for stage in self.stages)

    @property
    def has_open_stages(self) -> bool:
        """Whether trials may choose the head and the stages."""
        is_one_probe = len(self.stages) == 1 and not self.trains
        return self.plan_stages and is_one_probe and self.model.pretrained and not self.start_from

    @property
    def teachers(self) -> list[Teacher]:
        return [s.teacher for s in self.stages if isinstance(s, Train) and s.teacher]

    @property
    def has_limits(self) -> bool:
        """On the exported file."""
        return bool(self.max_megabytes or self.max_milliseconds)

    def needs_choice_rows(self, backbone_learned: bool) -> bool:
        """A probe can cross-validate instead, but only on features that never saw these labels."""
        first = self.stages[0]
        if backbone_learned and not first.trains:
            return True
        has_choice = len(self.stages) > 1 or self.decisions.need_images
        return (self.trains and has_choice) or first.makes_choices
