ARG TAMIS_IMAGE=tamis
FROM ${TAMIS_IMAGE}

USER root
# A folder of your own keeps the example in /app out of your dataflow.
WORKDIR /project
COPY requirements.txt ./
# The constraints keep your packages from replacing the libraries that tamis was tested with.
RUN pip install --no-cache-dir -c /opt/tamis/requirements.lock -r requirements.txt
COPY dataflow.yaml ./
COPY operators operators
RUN python -m compileall -q operators && chmod -R a+rX .

USER 10001:10001
# A faulty dataflow fails the build.
RUN tamis check
