"""Lines shaped like those in public bug reports of NCCL, SGLang, Ray and Ascend's PyTorch. A model labelled them."""

import pytest

from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.scan import scan_text


@pytest.mark.parametrize(
    ("line", "signature"),
    [
        ("NCCL WARN NET/IB : Got completion from peer 192.0.2.1<5> with status=12 vendor err 129", "FabricError"),
        ("NCCL WARN NET/IB: Got completion from peer 192.0.2.1<5> with status=12 vendor_err=129", "FabricError"),
        ("NCCL WARN Call to ibv_modify_qp failed with error No such device", "FabricError"),
        ("EI0006: Getting socket times out. Reason: Remote Rank did not send the data in time.", "FabricError"),
        ("EI0009: Transport init error. Reason: [Create][DestLink]Create Dest error!", "FabricError"),
        ("EE1002: rtDeviceSynchronize execute failed, reason=[stream sync timeout]", "CollectiveTimeout"),
        ("rtDeviceSynchronize execute failed, reason=[task timeout]", "CollectiveTimeout"),
        ("EI9999: The error from device(chipId:3), hccl fftsplus task timeout occurred", "CollectiveTimeout"),
        ("[TP4] Watchdog timeout (self.watchdog_timeout=300)", "CollectiveTimeout"),
        ("[c10d] waitForInput: socket SocketImpl(fd=103) timed out after 1800000ms", "RendezvousFailed"),
        ("(raylet) A worker died or was killed while executing a task by an unexpected system error.", "PeerLost"),
        ("NCCL INFO TUNER/Plugin: Failed to find ncclTunerPlugin_v2, using internal tuner instead.", None),
    ],
)
def test_a_reported_line_has_its_signature(line, signature):
    assert judge([RankEvidence(0, scan_text(line), exit_code=1)]).signature == signature
