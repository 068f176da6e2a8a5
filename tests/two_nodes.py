"""A Ray cluster of two nodes on loopback, up until its input closes: two_nodes.py ADDRESS_FILE CORES GPUS"""

import sys
from pathlib import Path
from unittest.mock import patch

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    file, cores, gpus = sys.argv[1:]
    # The API server would contact cloud metadata addresses.
    with patch("ray._private.node.Node.start_api_server"):
        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(
                num_cpus=int(cores), num_gpus=int(gpus), resources={"TPU": 0}, include_dashboard=False
            )
    Path(file).write_text(cluster.address)
    sys.stdin.read()
    cluster.shutdown()
