"""Peers get bf16 only where the hardware has it. Emulated, it would slow them."""

import torch

if torch.cuda.is_available():
    HAS_BF16 = torch.cuda.is_bf16_supported(including_emulation=False)
else:
    HAS_BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
