# What `kubectl lastcall wrap-image` does, here for Istio's proxy:
#
#   docker build --build-arg PROXY=<Istio's proxyv2 image> --build-arg LASTCALL=<your Lastcall image> \
#     --build-arg KEY=<a key from `kubectl lastcall keys`> --tag <the new image> .
ARG PROXY
ARG LASTCALL=localhost/lastcall:dev
FROM ${LASTCALL} AS lastcall

FROM ${PROXY}
ARG KEY
COPY --from=lastcall /initd /initd
ENV INITD_PUBLIC_KEYS=${KEY} INITD_CARRIES_TRAFFIC=true INITD_QUIT_URL=http://localhost:15020/quitquitquit
# ENTRYPOINT clears CMD, so repeat the image's CMD if it has one.
ENTRYPOINT ["/initd", "--", "/usr/local/bin/pilot-agent"]
