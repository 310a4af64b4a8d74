"""`yoto train`."""

from yoto_cli.commands.servers import writer_settings
from yoto_cli.output.terminal import say
from yoto_cli.output.watching import published
from yoto_cli.parsing.documents import read_job
from yoto_cli.parsing.flags import read_options
from yoto_cli.parsing.options import Home, JobFile, Read


def train(job_file: JobFile, home: Home = None, read: Read = None) -> None:
    """Train a job in this process, with no server. Its datasets are paths."""
    spec, options = read_job(job_file), read_options(read)

    from yoto_cli.local_training import train_here

    version, live = train_here(spec, job_file, options, writer_settings(home=home))
    say(published(spec.model, version, live))
