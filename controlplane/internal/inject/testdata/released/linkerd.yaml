metadata:
  annotations:
    config.linkerd.io/skip-inbound-ports: 22,4291-4295,4290
    lastcall.dev/wrap-workload: "true"
spec:
  containers:
  - command:
    - /.lastcall/bin/initd
    - --container=linkerd-proxy
    - --public-keys=AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
    - --grace=10s
    - --port=4290
    - --carries-traffic
    - --annotations-file=/.lastcall/podinfo/annotations
    - --tombstone=/.lastcall/tombstones/linkerd-proxy
    - --stop-after=[{"name":"daprd","restart":{"mode":"OnFailure"},"sidecar":true},{"name":"main","restart":{"mode":"OnFailure"}}]
    - --linger=0s
    - --
    - /usr/lib/linkerd/linkerd2-proxy-identity
    env:
    - name: INITD_POD_UID
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.uid
    lifecycle:
      postStart:
        exec:
          command:
          - /usr/lib/linkerd/linkerd-await
    name: linkerd-proxy
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
      readOnly: true
    - mountPath: /.lastcall/podinfo
      name: lastcall-podinfo
      readOnly: true
    - mountPath: /.lastcall/tombstones
      name: lastcall-tombstones
  - command:
    - /.lastcall/bin/initd
    - await
    - --no-wait
    - --ignore-env
    - --tombstone=/.lastcall/tombstones/main
    - --
    - run
    - $(TASK)
    name: main
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
      readOnly: true
    - mountPath: /.lastcall/tombstones
      name: lastcall-tombstones
  - args:
    - /daprd
    - --app-id
    - job
    command:
    - /.lastcall/bin/initd
    - --container=daprd
    - --public-keys=AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
    - --grace=10s
    - --port=4291
    - --quit-url=http://localhost:3500/v1.0/shutdown
    - --annotations-file=/.lastcall/podinfo/annotations
    - --tombstone=/.lastcall/tombstones/daprd
    - --stop-after=[{"name":"main","restart":{"mode":"OnFailure"}}]
    - --linger=0s
    - --
    env:
    - name: INITD_POD_UID
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.uid
    name: daprd
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
      readOnly: true
    - mountPath: /.lastcall/podinfo
      name: lastcall-podinfo
      readOnly: true
    - mountPath: /.lastcall/tombstones
      name: lastcall-tombstones
  initContainers:
  - command:
    - /initd
    - install
    - /.lastcall/bin
    image: lastcall:test
    imagePullPolicy: IfNotPresent
    name: lastcall-install
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
  - args:
    - --inbound-ports-to-ignore=4190,4191,22,4291-4295,4290
    - --outbound-ports-to-ignore
    - "443"
    name: linkerd-init
  restartPolicy: OnFailure
  volumes:
  - emptyDir: {}
    name: lastcall-bin
  - downwardAPI:
      items:
      - fieldRef:
          apiVersion: v1
          fieldPath: metadata.annotations
        path: annotations
    name: lastcall-podinfo
  - emptyDir:
      medium: Memory
    name: lastcall-tombstones
