FROM python:3.15-slim
RUN useradd --create-home kanlab
COPY requirements.txt /opt/kanlab/
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -r /opt/kanlab/requirements.txt
COPY . /opt/kanlab
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps /opt/kanlab
ENV PATH=/opt/venv/bin:$PATH
USER kanlab
WORKDIR /home/kanlab
ENTRYPOINT ["kanlab"]
