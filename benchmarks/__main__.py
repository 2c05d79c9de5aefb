"""python -m benchmarks [SUITE…] [--threads N] [--device cuda]. Prints Markdown tables."""

import argparse
import platform

import cv2
import threadpoolctl
import torch

from benchmarks import (
    accuracy,
    backbone,
    card,
    family,
    files,
    histograms,
    inputs,
    interfaces,
    learning,
    measure,
    robustness,
    search,
    soft,
    where,
)

QUICK = {
    "histograms": histograms.against_peers,
    "yardsticks": family.yardsticks,
    "family": family.members,
    "inputs": inputs.histograms,
    "layers": inputs.layers,
    "soft": soft.against_torch,
    "training": soft.training,
    "onnx": soft.in_onnx,
    "small": inputs.one_small_image,
    "search": search.against_peers,
    "heads": learning.heads,
    "transforms": learning.transforms,
    "extraction": files.extraction,
    "host": files.host_costs,
    "interfaces": interfaces.jobs,
    "startup": interfaces.start_up,
}
SLOW = {
    "shards": files.shards,
    "scale": files.scale,
    "accuracy": accuracy.methods,
    "labelling": accuracy.labelling,
    "layer": accuracy.layer,
    "backbone": backbone.joined,
    "clean": robustness.clean,
    "changes": robustness.under_changes,
    "resnet-changes": robustness.resnet_under_changes,
    "copies": robustness.search,
    "defects": where.defects,
    "painted": where.painted_defects,
    "maps": where.class_maps,
    "large-map": where.large_map,
    "novelty": where.novelty,
    "card-files": card.extraction,
    "card-models": card.models,
    "card-start": card.first_call,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"by default {', '.join(QUICK)}; also {', '.join(SLOW)}")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for lbptorch and every peer")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--patience", type=float, default=1.0, help="scales the time for which each job is repeated")
    options = parser.parse_args()
    measure.patience = options.patience
    threadpoolctl.threadpool_limits(options.threads)
    torch.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    print(f"{hardware}, {options.threads} thread(s), torch {torch.__version__}")
    for name in options.suites or QUICK:
        (QUICK | SLOW)[name](options.device)
