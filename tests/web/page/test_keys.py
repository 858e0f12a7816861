"""The live page of a service with many keys."""

import time

from selenium.webdriver import ActionChains, Keys

from tests.support.page import about
from tests.support.web import HOUSES, FedService

KEYS = [f"pump #{i}&" for i in range(299)]


def listed(page):
    return page.texts("#model-table a")


def test_an_alarm_that_has_passed_stays_listed_and_columns_sort(page):
    service = FedService(keyed=True).learn(6000, keys=KEYS).drift(keys=["worn"])
    service.learn(3000, {"size": 2.0, "rooms": 8.0}, ["worn"]).let_pass(180).learn(9, keys=KEYS)
    models = service.summary()["models"]
    with service.serving() as http:
        page.open(http.base_url, "Healthy")
        [alarm] = service.model("worn")["alarms"]
        assert page.text("#latest-alarms li").startswith("worn: size rose from")
        assert f"event {alarm['event']:,} · 3 min ago" in page.text("#latest-alarms li")

        costliest = sorted(models, key=lambda model: -model["cost"]["running"])
        for order in (costliest, costliest[::-1]):
            page.click("#model-table th button", "Running cost")
            page.wait(lambda order=order: listed(page) == [model["key"] for model in order[:8]])
        cost = page.rows("#model-table")[costliest[-1]["key"]][2]
        assert costliest[-1]["cost"]["running"] == about(cost)


def test_the_address_has_the_key_and_back_returns_to_the_last_view(page):
    service = FedService(keyed=True).learn(2000, keys=KEYS[:20]).drift(keys=["worn"])
    with service.serving() as http:
        page.open(http.base_url, "Drift in 1 of 21 models")
        page.wait(lambda: page.browser.current_url.endswith("#key=worn"))
        assert listed(page)[0] == "worn"
        page.find("#model-search").send_keys("#17")
        page.wait(lambda: listed(page) == ["pump #17&"])
        page.find("#model-table td:nth-child(3)").click()
        page.shows("#model-figures", "100 events")
        page.agrees_with(service.model("pump #17&"))
        copied = page.browser.current_url

        page.browser.back()
        page.shows("#model-figures", "7,500 events")
        assert (page.text("#model-key"), listed(page)) == ("worn", ["pump #17&"])
        page.open(copied)
        assert page.text("#model-key") == "pump #17&"
        page.find("#verdict a").click()
        page.shows("#model-key", "worn")
        page.find("#model-search").send_keys("!")
        page.shows("#models .empty", "No key matches “#17!”")
        page.browser.get(f"{http.base_url}/#key=absent")
        page.shows("#model-figures", "no model for this key")


def test_rows_and_focus_stay_while_their_figures_and_ranks_change(page):
    service = FedService(keyed=True).learn(2000, keys=KEYS[:20])
    with service.serving() as http:
        page.open(http.base_url, "Too early")
        before = listed(page)
        page.run("document.querySelectorAll('#model-table a')[4].focus()")
        others = [key for key in KEYS[:20] if key not in before]
        service.learn(600, dict.fromkeys(HOUSES, 50), others).learn(800, keys=before)
        page.comes_to_show("#model-table", "200")
        assert listed(page) == before
        assert service.model(before[4])["cost"]["running"] == about(
            page.rows("#model-table")[before[4]][2]
        )
        ActionChains(page.browser).send_keys(Keys.ENTER).perform()
        page.wait(lambda: page.text("#model-key") == before[4])

        page.find("#sort-again").click()
        worst = http.get("/api/models?sort=worst&limit=8").json()["models"]
        page.wait(lambda: listed(page) == [model["key"] for model in worst] != before)

        # A key in alarm comes in by itself, once no hand is on the table.
        ActionChains(page.browser).move_to_element(page.find("h1")).click().perform()
        service.drift(keys=["worn"])
        page.comes_to_show("#model-table a", "worn")
        assert not page.texts("#actions button"), "there is no token"


def test_split_keys_are_counted_and_show_the_model_that_answers(page):
    service, other = (FedService(keyed=True).learn(count, keys=["a", "b"]) for count in (20, 60))
    service.tasks.replace({0: service.task, 1: other.task})
    service.tasks.outranked_at, service.tasks.shares_keys = time.time(), True
    with service.serving() as http:
        page.open(f"{http.base_url}/#key=a", "Events are being split: 2 keys")
        assert page.tile("Models on this worker")[:2] == ["2", "0 in alarm, 2 split keys"]
        page.agrees_with(other.model("a"))
        page.run("location.hash = 'key=c'")
        page.shows("#model-figures", "Another worker of its group may have it")


def test_on_a_phone_nothing_overflows_and_a_tapped_key_shows_with_its_alarms(page):
    keys = [f"factory-north/line-7/{'conveyor-' * 5}pump-{i}" for i in range(12)]
    service = FedService(keyed=True).learn(1200, keys=keys).drift(keys=keys[:1])
    service.title = "a-topic-with-a-very-long-name.and.no-spaces-anywhere-in-it"
    page.resize(320, 640)
    with service.serving() as http:
        page.open(f"{http.base_url}/#key={keys[5]}", "Drift")
        assert len(set(listed(page))) == 8
        page.find("#model-table a").click()
        page.wait(lambda: page.text("#model-key") == keys[0] and page.texts("#alarm-list li"))
        tops = page.each("#model-key, #alarms", "e.getBoundingClientRect().top")
        assert -1 < tops[0] < tops[1] < 400
        root = "document.documentElement"
        assert page.run(f"return {root}.scrollWidth <= {root}.clientWidth")
