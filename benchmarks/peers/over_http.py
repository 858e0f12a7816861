"""A River model behind FastAPI, set up for speed: httptools, uvloop, no thread and no access log.

python over_http.py PORT FEATURES
"""

import random
import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from river import linear_model, preprocessing

app = FastAPI()
model = preprocessing.StandardScaler() | linear_model.LinearRegression()


class Event(BaseModel):
    x: dict[str, float]


class Answer(BaseModel):
    prediction: float


@app.post("/predict")
async def predict(event: Event) -> Answer:
    return Answer(prediction=model.predict_one(event.x))


if __name__ == "__main__":
    port, width = map(int, sys.argv[1:])
    for _ in range(1000):
        x = {f"f{i}": random.gauss(0, 1) for i in range(width)}
        model.learn_one(x, sum(x.values()))
    uvicorn.run(app, port=port, http="httptools", loop="uvloop", log_level="error")
