"""The train stage: gradient descent on chosen layers. The loop itself is in `trainer.py`."""

from torch import nn

from regraft.errors import InputError
from regraft.events import LearningRate, Note, emit
from regraft.networks.classifier import Classifier
from regraft.networks.layers import HEAD, find_layers
from regraft.recipe.schema import Train
from regraft.runtime.devices import Device
from regraft.training.batch_norm import MEASURED_IMAGES
from regraft.training.checkpoints import Checkpoints, TrainerState
from regraft.training.context import Context
from regraft.training.lr_finder import find_lr
from regraft.training.stage import SAVE_SECONDS_PER_MEGABYTE, Cost, Stage, Work
from regraft.training.teaching import lessons_from, teachers_network
from regraft.training.trainer import Trainer

_IMAGES_THAT_REPAY_COMPILING = 2_000_000  # on each device; it takes a minute or two
_STEP_PER_MEGABYTE, _AUGMENT_PER_PIXEL = 1.5e-4, 2e-8  # seconds on the CPU


class TrainStage(Stage[Train]):
    def planned(self, images: int, device: Device) -> Train:
        if self.settings.compile is not None:
            return self.settings
        is_long = self.settings.epochs * images / device.group.size >= _IMAGES_THAT_REPAY_COMPILING
        return self.settings.changed(compile=device.can_compile and is_long)

    def cost(self, work: Work) -> Cost:
        settings, pace = self.settings, work.pace
        network, on_cpu = work.pixels * pace.frozen, work.pixels * _AUGMENT_PER_PIXEL
        if settings.layers != (HEAD,):
            network = work.pixels * pace.training
            on_cpu += _STEP_PER_MEGABYTE * pace.megabytes / settings.batch_size
        steps = work.images * (network + (0 if work.device.accelerated else on_cpu))
        checkpoint = SAVE_SECONDS_PER_MEGABYTE * pace.megabytes
        measured = min(work.images, MEASURED_IMAGES) * (settings.batch_norm == "precise")
        alone = checkpoint + measured * work.pixels * pace.frozen
        return Cost(settings.epochs * steps, settings.epochs * alone)

    @property
    def must_win(self) -> bool:
        return self.settings.must_win

    def check(self, classifier: Classifier) -> None:
        settings = self.settings
        if settings.teacher:
            teachers_network(settings.teacher)
        layers = find_layers(classifier, (*settings.layers, *settings.rates))
        normalises = any(isinstance(m, nn.BatchNorm2d) for layer in layers for m in layer.modules())
        if settings.batch_size == 1 and normalises and settings.batch_norm != "frozen":
            raise InputError(
                "Batch norm cannot train on one image at a time. Raise train.batch_size."
            )

    def run(
        self, kept: Classifier, state: TrainerState, context: Context, checkpoints: Checkpoints
    ) -> tuple[Classifier, None]:
        settings, lessons = self.settings, None
        if settings.teacher:
            lessons = lessons_from(settings.teacher, kept.spec.outputs, context)
            self.teachers_scores = lessons.validation
        if settings.lr == "find":
            rate, curve = find_lr(kept, settings, state.stage, context, lessons)
            emit(LearningRate(state.stage, rate, curve))
            settings = settings.changed(lr=rate)
        Trainer(kept, settings, state, context, checkpoints, lessons).run()
        emit(Note(self.describe_result(state)))
        return kept, None

    def describe_result(self, state: TrainerState) -> str:
        if state.kept_stage != state.stage:
            baseline = "stage before it" if state.kept_stage >= 0 else "model that it started from"
            return f"Training did not beat the {baseline}, so that is kept."
        if self.settings.keep == "last":
            return "The last epoch is kept."
        if state.best is None:
            return "The last epoch is kept: no images are set aside to choose another on."
        return f"Epoch {state.kept_epoch} is kept, as the best on the images set aside for choices."
