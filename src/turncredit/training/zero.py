"""Weights under DeepSpeed's ZeRO, which shares out the optimiser's state and, at stage 3, the weights themselves."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from turncredit.errors import TurncreditError
from turncredit.training import fingerprint
from turncredit.training.ranks import Forward, Ranks
from turncredit.training.weights import Piece, Weights

BUCKET_VALUES = 10**8  # gradients that are reduced at once
MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Zero:
    stage: int
    offload: str = "none"  # or optimiser, or all


class _Root(nn.Module):
    """What the engine runs: a whole pass over a pack. The ranks' calls within it must match."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, forward: Forward) -> Sequence[Tensor]:
        return forward()


class ZeroWeights(Weights):
    """Takes a model that is still on the host, and moves it to the device weight by weight.

    Each method is a collective: every rank must call it.
    """

    def __init__(self, model: Any, dtype: torch.dtype, device: torch.device, zero: Zero) -> None:
        deepspeed = _import_deepspeed(device)
        self._model, self._device, self.partitioned = model, device, zero.stage == 3
        self._trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
        exact = {name: each.data for name, each in self._trained.items()}
        root, settings = _Root(model), _settings(zero, dtype, sum(each.numel() for each in exact.values()))
        if self.partitioned:
            _partition(deepspeed, root, dtype, device, settings)
        else:
            for weight in model.parameters():
                weight.data = weight.data.to(device, dtype)
        self.optimiser = torch.optim.AdamW(self._trained.values(), fused=True)
        self._engine, self._zero, *_ = deepspeed.initialize(model=root, optimizer=self.optimiser, config=settings)
        self.ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), self._engine)
        self.working = {name: getattr(each, "ds_tensor", each) for name, each in self._trained.items()}
        # DeepSpeed takes its master copy from the working weights, which would round a warm start's to bf16.
        for name, piece in self.pieces().items():
            piece.master.copy_(exact[name].flatten()[piece.start : piece.start + len(piece.master)])

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss * self.ranks.count)  # which takes the mean over ranks

    def clear_gradient(self) -> None:
        """Each step does."""

    def step(self, learning_rate: float, weight_decay: float, max_norm: float) -> float:
        self.optimiser.param_groups[0].update(lr=learning_rate, weight_decay=weight_decay)
        self._zero.clip_grad = max_norm
        self._engine.step()
        return float(self._engine.get_global_grad_norm()) if self._engine.was_step_applied() else float("nan")

    @torch.no_grad()
    def refresh(self) -> None:
        if not self.partitioned:
            self._zero.update_lp_params()
            return
        self._engine.empty_partition_cache()
        for name, piece in self.pieces().items():
            self.working[name][: len(piece.master)].copy_(piece.master)

    def pieces(self) -> dict[str, Piece]:
        found = {}
        for name, weight in self._trained.items():
            flat, offset, start, size = self._locate(weight)
            if size > 0:
                state = self.optimiser.state[flat]
                if not state:
                    state.update({kind: torch.zeros_like(flat) for kind in MOMENTS}, step=flat.new_zeros(()))
                moments = {kind: state[kind].narrow(0, offset, size) for kind in MOMENTS} | {"step": state["step"]}
                found[name] = Piece(start, flat.detach().narrow(0, offset, size), moments)
        return found

    def whole(self, master: bool = False, keep: bool = True) -> dict[str, Tensor]:
        if not (master or self.partitioned):
            return super().whole(keep=keep)
        from deepspeed.utils import safe_get_full_fp32_param

        gathered = {}
        # A frozen vision tower is shared out too, and a whole model cannot be written without it.
        everything = self.partitioned and not hasattr(self._model, "peft_config")
        for name, weight in self._model.named_parameters() if everything else self._trained.items():
            tensor = safe_get_full_fp32_param(weight) if master and weight.requires_grad else self._gather(weight)
            if keep:
                gathered[name] = tensor.to("cpu", copy=True)
        return gathered

    def fingerprint(self) -> str:
        if not self.partitioned:
            return super().fingerprint()
        samples = []
        weight: Any
        for weight in self._model.parameters():
            share = weight.ds_tensor.detach()
            places = torch.arange(0, weight.ds_numel, fingerprint.stride(weight.ds_numel), device=share.device)
            places -= self.ranks.index * len(share)
            own = (places >= 0) & (places < len(share))
            samples.append(share[places * own].float().where(own, 0).to(self._device))
        # Summed as integers, since 0 + -0 would lose the sign.
        return fingerprint.of_samples(self.ranks.total(torch.cat(samples).view(torch.int32)))

    def _point_at(self, tensors: Mapping[str, Tensor]) -> None:
        if self.partitioned:
            self._engine.empty_partition_cache()  # or weights that are still gathered would be used again
        super()._point_at(tensors)

    def _locate(self, weight: Any) -> tuple[Tensor, int, int, int]:
        """The flat master tensor with this rank's piece, the piece's place in that and in the weight, and its size."""
        if self.partitioned:
            group, offset, size = self._zero.grad_position[self._zero.get_param_id(weight)]
            start = self.ranks.index * size
            return self._zero.fp32_partitioned_groups_flat[group], offset, start, min(size, weight.ds_numel - start)
        flat, mapping = self._zero.single_partition_of_fp32_groups[0], weight._hp_mapping
        if mapping is None:
            return flat, 0, 0, 0
        inside = mapping.lp_fragment_address
        return flat, mapping.hp_fragment_address.start, inside.start, inside.numel

    def _gather(self, weight: Any) -> Tensor:
        share: Tensor = weight.ds_tensor.detach().to(self._device)
        padded = share.new_empty(self.ranks.count * len(share))
        distributed.all_gather(list(padded.chunk(self.ranks.count)), share)
        return padded[: weight.ds_numel].view(weight.ds_shape)


def _import_deepspeed(device: torch.device) -> Any:
    if device.type == "cpu":  # or it would move the model to any GPU that it can see
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    try:
        import deepspeed
    except ImportError:
        raise TurncreditError("training on several ranks needs DeepSpeed; install the extra, as '.[scale]'") from None
    # On a CPU it would otherwise compile an extension that only its inference engine uses.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


def _settings(zero: Zero, dtype: torch.dtype, trainable: int) -> dict[str, Any]:
    bucket = min(BUCKET_VALUES, trainable)
    sharing: dict[str, Any] = {
        "stage": zero.stage,
        "reduce_bucket_size": bucket,
        "allgather_bucket_size": BUCKET_VALUES,
    }
    if zero.stage == 3:
        # Only the layers in use, and the next, are whole.
        sharing |= {"stage3_max_reuse_distance": 0, "stage3_param_persistence_threshold": 0, "sub_group_size": 10**8}
    if zero.offload != "none":
        sharing["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    if zero.offload == "all":
        sharing["offload_param"] = sharing["offload_optimizer"]
    return {
        "zero_optimization": sharing,
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,  # a step has as many packs as it needs
        "gradient_clipping": 1.0,
        "bf16": {"enabled": dtype == torch.bfloat16, "check_grad_overflow": True},
        "data_types": {"grad_accum_dtype": "fp32"},
        "communication_data_type": "fp32",
        "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW needs no compiler
    }


def _partition(deepspeed: Any, root: _Root, dtype: torch.dtype, device: torch.device, settings: Any) -> None:
    model: Any = root.model
    head = model.get_output_embeddings()
    if any(True for _ in head.children()):
        raise TurncreditError("lora.targets: ZeRO-3 cannot adapt the output layer; leave it out, or set train.zero: 2")
    # A layer is gathered as one, so the ranks' calls match whichever experts their tokens choose.
    for layer in (each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)):
        deepspeed.utils.set_z3_leaf_module(layer, True)
        layer.register_forward_pre_hook(_needing_gradient)
    splitter = deepspeed.zero.Init(module=nn.Module(), config_dict_or_path=settings, dtype=dtype)
    for weight in model.parameters():
        weight.data = weight.data.to(device, dtype, copy=True)
        splitter._convert_to_zero_parameters([weight])
    for buffer in model.buffers():
        buffer.data = buffer.data.to(device)
    # The head runs once for each chunk of logits, and the ranks' chunks differ in number. So it stays whole.
    for weight in head.parameters():
        deepspeed.zero.register_external_parameter(root, weight)


def _needing_gradient(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """DeepSpeed takes a layer's gradients once its input has one, which a layer after frozen ones would never get."""
    states, *rest = inputs
    return (states if states.requires_grad or not torch.is_grad_enabled() else states.detach().requires_grad_(), *rest)
