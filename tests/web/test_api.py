import json

import pytest

from streamfit.web import routes, views
from streamfit.web.model_list import ORDERS
from streamfit.web.predict import MAX_BODY
from tests.support.kafka_topics import wait_until
from tests.support.web import FedService

HOUSE = {"x": {"size": 6, "rooms": 4}}


@pytest.fixture(scope="module")
def shops():
    """150 small shops, and one whose slope has moved."""
    service = FedService(keyed=True).learn(3000, keys=[f"Shop-{i:03}" for i in range(150)][::-1])
    with service.drift(keys=["moved"]).serving() as http:
        yield http


@pytest.fixture(scope="module")
def houses():
    with FedService().learn(3000).serving() as http:
        yield http


def keys(http, **query):
    page = http.get("/api/models", params=query).raise_for_status().json()
    return [model["key"] for model in page["models"]], page["total"]


def error(answer):
    return answer.status_code, answer.json()["error"]


def test_the_api_gives_the_summary():
    service = FedService().learn(1234).send([b"{"])
    with service.serving() as http:
        answer = http.get("/api/models").json()
    assert answer.items() >= json.loads(json.dumps(service.summary())).items()


def test_pages_cover_every_model_once(shops):
    (first, total), (second, _) = keys(shops), keys(shops, offset=100)
    assert (len(first), total, len({*first, *second})) == (100, 151, 151)
    assert keys(shops, offset=10**18) == ([], 151)


def test_models_are_filtered_and_sorted(shops):
    assert keys(shops, key="Shop-007") == (["Shop-007"], 1)
    assert keys(shops, key="Shop") == ([], 0)
    assert keys(shops, search="shop-01", sort="key", limit=2) == (["Shop-010", "Shop-011"], 10)
    assert keys(shops, alarm="true") == (["moved"], 1)
    assert keys(shops, alarm="false")[1] == 150
    assert keys(shops, sort="worst")[0][0] == keys(shops, sort="events", order="desc")[0][0]
    by_cost = shops.get("/api/models?sort=cost&order=desc").json()["models"]
    costs = [model["cost"]["running"] for model in by_cost]
    assert costs == sorted(costs, reverse=True)


@pytest.mark.parametrize("sort", ORDERS)
def test_every_order_works_before_any_event(sort):
    with FedService(keyed=True).serving() as http:
        assert keys(http, sort=sort, search="a", alarm="true", key="a") == ([], 0)


@pytest.mark.parametrize("query", ["limit=-1", "limit=1001", "offset=x", "sort=size", "page=2"])
def test_a_bad_query_names_the_parameter(shops, query):
    status, message = error(shops.get(f"/api/models?{query}"))
    assert status == 400
    assert query.partition("=")[0] in message


def test_a_process_waits_for_an_open_page_until_its_last_view_is_made(monkeypatch):
    service, view, awaited = FedService().learn(10), views.view, []

    def watched(*arguments):
        awaited.append([*service.health._pages])
        return view(*arguments)

    monkeypatch.setattr(views, "view", watched)
    with service.serving() as http:
        http.get("/api/view?page=open")
        service.health.ending = "finished"
        assert http.get("/api/view?page=open").json()["conditions"][0]["name"] == "ended"
        wait_until(lambda: not service.health._pages)
    assert awaited == [["open"], ["open"]]


@pytest.mark.parametrize("show", ["1" * 180 + "x", "1234567", "1,,2", "1," * 30 + "1"])
def test_a_bad_list_of_coefficients_is_refused_without_a_search(houses, show):
    """A pattern that can split a run of digits in many ways would hold the GIL for hours."""
    status, message = error(houses.get("/api/view", params={"show": show}))
    assert status == 400 and "show" in message


def test_a_prediction_is_theta_and_the_level_and_teaches_nothing(houses):
    before = houses.get("/api/models").json()
    answer = houses.post("/predict", json=HOUSE | {"y": 1e6}).json()
    sgd = before["models"][0]["sgd"]
    slopes = sum(sgd["coefficients"][name] * value for name, value in HOUSE["x"].items())
    assert answer["prediction"] == pytest.approx(sgd["intercept"] + slopes + sgd["level"])
    assert answer["lower"] < 40 + 1.5 * 6 + 8 * 4 < answer["upper"]
    assert houses.get("/api/models").json() == before


@pytest.mark.parametrize("count", [0, 1, 2000])
def test_a_list_gets_a_list_in_order(houses, count):
    events = [{"x": {"rooms": 4, "size": size / 200}} for size in range(count)]
    predictions = [answer["prediction"] for answer in houses.post("/predict", json=events).json()]
    assert len(predictions) == count
    assert predictions == sorted(set(predictions))


def test_categories_and_derived_terms_are_read_as_in_training():
    fields = {"features": ("a",), "categorical": ("zone",), "derive": ("square=a * a",)}
    zones = [("north", 10), ("south", 0)]
    events = [
        {"a": i % 7, "zone": zone, "y": (i % 7) ** 2 + extra + i % 3 / 100}
        for i in range(2000)
        for zone, extra in zones
    ]
    with FedService(fields=fields).send(events).serving() as http:
        answers = http.post("/predict", json=[{"a": "3", "zone": z} for z, _ in zones]).json()
    assert [answer["prediction"] for answer in answers] == pytest.approx([19, 9], abs=0.5)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "body"),
        (b'{"x": ', 400, "body"),
        (b"[7]", 400, "event 0"),
        (b'{"x": {"size": 6}}', 422, "rooms"),
        (b'[{"x": {"size": 6, "rooms": 4}}, {"x": {"size": "big", "rooms": 4}}]', 422, "event 1"),
        (b"[" * 10_000, 400, ""),
        (b" " * (MAX_BODY + 1), 413, "1,048,576 bytes"),
    ],
    ids=["empty", "cut", "number", "missing", "word", "deep", "large"],
)
def test_a_bad_body_gets_a_clear_refusal(houses, body, status, words):
    found, message = error(houses.post("/predict", content=body))
    assert found == status
    assert words in message


def test_an_untrained_model_says_so():
    service = FedService()
    with service.serving() as http:
        assert error(http.post("/predict", json=HOUSE)) == (
            409,
            "the model has learned no event yet",
        )
        service.health.restored = False
        assert http.post("/predict", json=HOUSE).status_code == 503
    with FedService(fields={"features": ("a",)}).serving() as http:
        assert http.post("/predict", json={"a": 1}).status_code == 409


def test_each_key_answers_with_its_own_model(shops):
    answers = shops.post("/predict", json=[HOUSE | {"k": k} for k in ("moved", "Shop-001")]).json()
    assert [answer["model_events"] for answer in answers] == [7500, 20]
    unknown = shops.post("/predict", json=[HOUSE | {"k": "moved"}, HOUSE | {"k": "new"}])
    assert error(unknown) == (404, "event 1: there is no model for key 'new'")
    assert shops.post("/predict", json=HOUSE).status_code == 422


def test_a_worker_sends_away_keys_that_it_does_not_own():
    service = FedService(keyed=True).learn(100, keys=["first"])
    other = FedService(keyed=True).learn(200, keys=["second"])
    service.tasks.replace({0: service.task, 1: other.task})
    service.tasks.shares_keys = True
    with service.serving() as http:
        answers = http.post("/predict", json=[HOUSE | {"k": k} for k in ("second", "first")]).json()
        assert [answer["model_events"] for answer in answers] == [200, 100]
        assert http.post("/predict", json=HOUSE | {"k": "third"}).status_code == 421
        service.tasks.replace({})
        assert http.post("/predict", json=HOUSE | {"k": "first"}).status_code == 421


def test_the_description_matches_the_routes(houses):
    description = houses.get("/openapi.json").json()
    listed = description["paths"]["/api/models"]["get"]["parameters"]
    parameters = {parameter["name"]: parameter["schema"] for parameter in listed}
    assert tuple(parameters) == routes.ModelsQuery.__struct_fields__
    assert parameters["sort"]["enum"] == list(ORDERS)
    schemas = description["components"]["schemas"]
    answer = houses.post("/predict?contributions", json=schemas["Event"]["examples"][0]).json()
    assert answer.keys() == schemas["Prediction"]["properties"].keys()
    for path, methods in description["paths"].items():
        assert houses.request(next(iter(methods)), path, json=HOUSE).status_code == 200


def test_an_answer_names_the_unusual_fields(houses):
    answers = houses.post("/predict", json=[HOUSE, {"x": {"size": 6, "rooms": 1e6}}]).json()
    assert [answer["unusual"] for answer in answers] == [[], ["rooms"]]
    assert [(answer["time"], answer["surprise"]) for answer in answers] == [(None, None)] * 2


def test_a_request_with_its_target_gets_a_surprise(houses):
    expected = houses.post("/predict", json=HOUSE).json()["prediction"]
    labels = [expected + 3, expected - 3, "dear", None]
    answers = houses.post("/predict", json=[HOUSE | {"y": y} for y in labels]).json()
    surprises = [answer["surprise"] for answer in answers]
    assert surprises == [pytest.approx(3, rel=0.2), pytest.approx(-3, rel=0.2), None, None]


@pytest.mark.parametrize("derive", [(), ("when=at",)])
def test_an_answer_has_the_request_s_time_if_that_can_be_read(derive):
    fields = {"features": ("a",), "time": "when" if derive else "at", "derive": derive}
    events = [{"a": i % 7, "y": i % 5, "at": 1_700_000_000 + i} for i in range(50)]
    requests = [{"a": 1, "at": "2024-01-01T00:00:01Z"}, {"a": 1, "at": "noon"}, {"a": 1}]
    with FedService(fields=fields).send(events).serving() as http:
        answers = http.post("/predict", json=requests).json()
    assert [answer["time"] for answer in answers] == [1_704_067_201_000, None, None]
