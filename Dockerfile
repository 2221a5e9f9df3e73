# One image for Airflow, MLflow and the ranker. docs/cluster.md says what of it has been run.
FROM python:3.11.13-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl libgomp1 socat \
    && rm -rf /var/lib/apt/lists/*

# Name PyTorch's CPU index here to leave several GB of CUDA out of the image.
ARG PIP_EXTRA_INDEX_URL
WORKDIR /src
COPY requirements.txt constraints.txt ./
RUN pip install --no-cache-dir -r requirements.txt
COPY . .
RUN pip install --no-cache-dir -c requirements.txt -c constraints.txt ".[cluster]"

# A new volume takes the owner of the folder on which it is mounted.
RUN useradd --uid 50000 --create-home installcast \
    && install -d -o installcast /opt/airflow /opt/mlflow /var/cache/installcast
USER 50000
WORKDIR /home/installcast
ENV AIRFLOW_HOME=/opt/airflow \
    INSTALLCAST_CACHE=/var/cache/installcast \
    MLFLOW_DISABLE_TELEMETRY=true
CMD ["installcast", "--help"]
