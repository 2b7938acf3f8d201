"""moto's server, with S3's conditional writes made atomic.

moto checks a condition and then writes, on a thread for each request, so two writers can both win.
"""

from threading import RLock

from moto.s3.responses import S3Response
from moto.server import main

lock = RLock()


def one_at_a_time(handler):
    def locked(*args, **kwargs):
        with lock:
            return handler(*args, **kwargs)

    return locked


# Both run after the request's body has arrived, so a stalled client holds up nobody.
for name in ("_key_response", "_bucket_response_delete_keys"):
    setattr(S3Response, name, one_at_a_time(getattr(S3Response, name)))

main()
