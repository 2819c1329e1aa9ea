"""The server as a Ray Serve deployment."""

import sys
from typing import Any, Unpack

from handrail.api.loading import load
from handrail.backends.config import LoadOptions
from handrail.errors import needs_extra
from handrail.ray.cluster import reservation
from handrail.server.config import Config


def deployment(
    model: str, *, replicas: int = 1, config: Config | None = None, **load_options: Unpack[LoadOptions]
) -> Any:
    """An application for `serve.run`, with the routes of `handrail serve` and one engine in each replica."""
    with needs_extra("ray", "Ray Serve"):
        from ray import serve

    limits, reserved = config or Config(), reservation(load_options)
    load_options["threads"] = reserved["num_cpus"]

    def build() -> Any:
        """Each replica calls it."""
        from handrail.server.app import build_app
        from handrail.server.service import Service

        sys.setswitchinterval(0.0005)  # As in `handrail serve`.
        service = Service(limits)
        service.install(load(model, **load_options))
        app = build_app(service)
        app.state.service = service
        return app

    class Handrail:
        app: Any

        def check_health(self) -> None:
            """Serve replaces a replica for which this raises."""
            self.app.state.service.ready()

    options = {"num_replicas": replicas, "max_ongoing_requests": limits.max_queue}
    return serve.deployment(serve.ingress(build)(Handrail), ray_actor_options=reserved, **options).bind()
