"""The S3 bucket that the settings name."""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Settings

# A request carries at most 5 MiB, and two run at once, so this is enough for a link of 150 kbit/s. obstore's
# own 30 seconds would need 3 Mbit/s.
REQUEST_TIMEOUT = timedelta(minutes=10)
READ_TIMEOUT = timedelta(seconds=30)


def open_bucket(url: str, settings: Settings, *, for_uploads: bool = False) -> S3Store:
    """Make a client for the bucket.

    One for uploads has no limit on silence, because obstore counts the sending of a body as silence.
    """
    place = {"endpoint": settings.s3_endpoint, "region": settings.s3_region}
    config: Any = {name: value for name, value in place.items() if value}
    hidden = [] if settings.s3_ambient_credentials else ["AWS_"]
    if settings.s3_endpoint:
        hidden.append("AWS_ENDPOINT_URL_S3")  # which would win over it
    if settings.s3_access_key_id and settings.s3_secret_access_key:
        config["access_key_id"] = settings.s3_access_key_id.get_secret_value()
        config["secret_access_key"] = settings.s3_secret_access_key.get_secret_value()
        hidden += ["AWS_SESSION_TOKEN", "AWS_TOKEN"]  # an ambient token belongs to the ambient keys
    elif not settings.s3_ambient_credentials:  # without keys, obstore asks the cloud's metadata address
        raise Invalid(
            "The bucket needs MODELKILN_S3_ACCESS_KEY_ID and MODELKILN_S3_SECRET_ACCESS_KEY. To use the "
            "AWS_* variables or the machine's own role instead, set MODELKILN_S3_AMBIENT_CREDENTIALS=true."
        )
    options: Any = {
        "allow_http": (settings.s3_endpoint or "").startswith("http://"),
        "connect_timeout": timedelta(seconds=3),
        "timeout": REQUEST_TIMEOUT,
    }
    if not for_uploads:
        options["read_timeout"] = READ_TIMEOUT
    try:
        with _without_variables(*hidden):
            return S3Store.from_url(
                url,
                config=config,
                client_options=options,
                # The default is to keep a caller waiting for three minutes.
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
            )
    except (BaseError, ValueError):
        raise Invalid("MODELKILN_S3_URL must look like s3://bucket or s3://bucket/folder.") from None


@contextlib.contextmanager
def _without_variables(*prefixes: str) -> Iterator[None]:
    """Hide environment variables. obstore reads AWS_* as it makes a client, and has no option not to."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefixes)}
    try:
        yield
    finally:
        os.environ.update(hidden)
