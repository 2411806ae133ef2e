"""Runs in Superset's environment: adds the database URI in argv[1], and prints the REST API's responses."""

import json
import sys
from typing import Any

from superset.app import create_app

client = create_app().test_client()
login = {"username": "admin", "password": "admin", "provider": "db"}
headers = {"Authorization": "Bearer " + client.post("/api/v1/security/login", json=login).json["access_token"]}


def call_api(method: str, path: str, body: Any = None) -> Any:
    response = client.open(f"/api/v1/{path}", method=method, json=body, headers=headers)
    assert response.status_code < 300, response.text
    return response.json


database = call_api("POST", "database/", {"database_name": "skep", "sqlalchemy_uri": sys.argv[1]})["id"]
tables = call_api("GET", f"database/{database}/tables/?q=(schema_name:default)")["result"]
dataset = call_api("POST", "dataset/", {"database": database, "schema": "default", "table_name": "sales"})["id"]


def query_chart(grain: str) -> list[list[Any]]:
    axis = {"columnType": "BASE_AXIS", "sqlExpression": "sold", "label": "sold", "timeGrain": grain}
    metric = {"expressionType": "SQL", "sqlExpression": "sum(price)", "label": "total"}
    query = {"columns": [{**axis, "expressionType": "SQL"}], "metrics": [metric]}
    response = call_api("POST", "chart/data", {"datasource": {"id": dataset, "type": "table"}, "queries": [query]})
    return sorted([row["sold"], row["total"]] for row in response["result"][0]["data"])


charts = {grain: query_chart(grain) for grain in ["P1D", "P1W", "P1M", "P3M"]}
print(json.dumps({"tables": sorted([table["value"], table["type"]] for table in tables), "charts": charts}))
