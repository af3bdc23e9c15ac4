import sys

from benchmarks import fields, models, plumbing

BENCHMARKS = [
    plumbing.commands,
    plumbing.ssim,
    plumbing.reading,
    plumbing.read_ahead,
    plumbing.endings,
    fields.stores,
    fields.takes,
    models.training,
    models.inference,
    models.cli,
    models.memory,
    models.growth,
]

if __name__ == "__main__":
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"There is no benchmark {unknown}. Choose from: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
