"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import typer

from modelkiln.service.cli import (
    admin,
    datasets,
    encoders,
    inference,
    jobs,
    models,
    outcomes,
    postman,
    publish,
    serving,
)
from modelkiln.service.cli.remote import remote_command

app = typer.Typer(
    help="A file in, a served model out. Settings also come from MODELKILN_* variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in serving.serve, serving.demo, serving.worker, admin.backup, admin.restore:
    app.command(rich_help_panel="Run the service")(command)
for call in (
    publish.train,
    inference.predict,
    inference.score,
    inference.evaluate,
    inference.project,
    inference.sample,
    inference.forecast,
    postman.postman,
):
    remote_command(app)(call)
remote_command(app, "import")(publish.import_model)
for call in outcomes.outcomes, outcomes.performance, outcomes.compare:
    remote_command(models.app)(call)
app.add_typer(admin.keys, name="keys", rich_help_panel="Run the service")
app.add_typer(models.app, name="models")
app.add_typer(encoders.app, name="encoders")
app.add_typer(jobs.app, name="jobs")
app.add_typer(datasets.app, name="datasets")
