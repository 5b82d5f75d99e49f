# Adds your packages and modules to either image. Build it once on each, from a folder that holds only your
# requirements.txt and your code. Everything in that folder ends up in the image.
ARG BASE
FROM ${BASE}
USER 0
COPY requirements.txt /opt/own-requirements.txt
RUN pip install --constraint /opt/requirements.txt --requirement /opt/own-requirements.txt
COPY . /app/
USER 10001
