"""Lets the real vLLM 0.36 serve with no GPU and no weights. Only the device and the model are fake.

Put this file on PYTHONPATH, beside a folder `fake_platform-0.dist-info` that holds
    METADATA:          Name: fake-platform / Version: 0   (two lines)
    entry_points.txt:  [vllm.platform_plugins] / fake = vllm_fake_worker:platform   (two lines)

Each step sleeps, joins a real gloo all-reduce, and gives every request one fixed token.
At each step a rank obeys the file $FAKE_ORDERS/RANK, if there is one: `hang`, `raise`, or a step's seconds.
"""

import os
import time
from functools import cache
from pathlib import Path

TOKEN = 253
STEP_SECONDS = 0.02


def platform():
    return f"{__name__}.FakePlatform"


def __getattr__(name):
    """vLLM loads the plugin while it is still importing itself, so each class is made when it is first asked for."""
    if name not in ("FakePlatform", "FakeWorker"):
        raise AttributeError(name)
    return _platform() if name == "FakePlatform" else _worker()


@cache
def _platform():
    from vllm.platforms.interface import Platform, PlatformEnum

    class FakePlatform(Platform):
        _enum = PlatformEnum.OOT
        device_name = device_type = "cpu"
        dist_backend = "gloo"

        @classmethod
        def check_and_update_config(cls, vllm_config):
            vllm_config.parallel_config.worker_cls = f"{__name__}.FakeWorker"

        @classmethod
        def get_device_name(cls, device_id=0):
            return "fake"

        @classmethod
        def import_kernels(cls):
            pass

        @classmethod
        def set_device(cls, device):
            pass

        @classmethod
        def is_pin_memory_available(cls):
            return False

        def is_sleep_mode_available(self):
            return True

    return FakePlatform


@cache
def _worker():
    import torch
    from vllm import distributed
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
    from vllm.v1.kv_cache_interface import AttentionSpec
    from vllm.v1.outputs import ModelRunnerOutput
    from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

    class FakeWorker(WorkerBase):
        def init_device(self):
            shape = self.parallel_config
            self.device, self.prompt_lengths, self.output = torch.device("cpu"), {}, None
            distributed.init_distributed_environment(
                shape.world_size, self.rank, self.distributed_init_method, self.local_rank, "gloo"
            )
            distributed.ensure_model_parallel_initialized(shape.tensor_parallel_size, shape.pipeline_parallel_size)

        def get_kv_cache_layer_configs(self):
            spec = AttentionSpec(block_size=self.cache_config.block_size, num_kv_heads=1, head_size=8, dtype=torch.half)
            return {"layers.0.attn": FullAttentionManager.layer_config(spec)}

        def get_supported_kv_cache_layouts(self):
            return ["LBHNC"]

        def determine_available_memory(self):
            return 4 << 20

        def compile_or_warm_up_model(self):
            return CompilationTimes(0.0, 0.0)

        def get_supported_tasks(self):
            return ("generate",)

        def forward(self):
            file = Path(os.environ.get("FAKE_ORDERS", "/nonexistent"), str(self.rank))
            while (order := file.read_text().strip() if file.exists() else "") == "hang":
                time.sleep(0.5)
            if order == "raise":
                raise RuntimeError("the fake model was told to fail")
            time.sleep(float(order or STEP_SECONDS))
            distributed.tensor_model_parallel_all_reduce(torch.zeros(1))

        probe_forward = execute_dummy_batch = forward

        def execute_model(self, step):
            for name in step.finished_req_ids:
                self.prompt_lengths.pop(name, None)
            if not step.num_scheduled_tokens:
                return ModelRunnerOutput(req_ids=[])
            self.forward()
            old = step.scheduled_cached_reqs
            done = dict(zip(old.req_ids, old.num_computed_tokens, strict=True))
            for new in step.scheduled_new_reqs:
                self.prompt_lengths[new.req_id], done[new.req_id] = len(new.prefill_token_ids), new.num_computed_tokens
            tokens = {
                name: [TOKEN] if done[name] + count >= self.prompt_lengths[name] else []
                for name, count in step.num_scheduled_tokens.items()
            }
            self.output = ModelRunnerOutput(req_ids=list(tokens), sampled_token_ids=list(tokens.values()))
            return None

        def sample_tokens(self, _grammar):
            output, self.output = self.output, None
            return output

        def _nothing(self, *_args, **_options):
            return None

        load_model = initialize_from_config = sleep = wake_up = reset_encoder_cache = _nothing
        get_kv_connector_handshake_metadata = take_draft_token_ids = set_kv_cache_reclaimable = _nothing

    return FakeWorker
