import re

import httpx

from tests.support.bundles import SHOP_INPUTS, demand_bundle
from tests.support.stack import publish, shared_stack
from yoto_client import InferenceClient


def test_one_scrape_of_the_stack_counts_calls_over_http_and_grpc():
    stack = shared_stack()
    model = publish(stack.home, "scraped", demand_bundle())
    stack.client.predict(model, SHOP_INPUTS)
    with InferenceClient(stack.grpc) as client:
        for _ in range(5):
            client.predict(model, SHOP_INPUTS)
    page = httpx.get(f"{stack.url}/metrics", trust_env=False).text
    counts = re.findall(r'^yoto_requests_total\{.*model="scraped".*\} (\S+)', page, re.MULTILINE)
    assert sorted(map(float, counts)) == [1, 5]
