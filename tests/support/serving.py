"""`streamfit serve` in a process of its own."""

import re

from tests.support.commands import ANY_PORT, Service
from tests.support.web import client


class Server(Service):
    def __init__(self, state, *options, **settings):
        super().__init__("serve", state, ANY_PORT, *options, **settings)

    @property
    def url(self):
        return self.wait_for(lambda: re.search(r"predictions at (http://[^/]+)", self.log))[1]

    def predict(self, body):
        return predict(self, body)

    def events(self, requests):
        """How many the models that answer these requests have learned, or None."""
        answer = self.predict(requests)
        return sum(each["model_events"] for each in answer.json()) if answer.is_success else None


def predict(service, body, query=""):
    with client(service.url) as http:
        return http.post("/predict" + query, json=body)
