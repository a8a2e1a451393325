metadata:
  annotations:
    kubectl.kubernetes.io/default-container: main
    lastcall.dev/command.logs: /bin/ship --tag $(literal)
    lastcall.dev/sidecars: logs
spec:
  containers:
  - command:
    - /.lastcall/bin/initd
    - --container=consul-dataplane
    - --public-keys=AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
    - --grace=10s
    - --port=4290
    - --carries-traffic
    - --annotations-file=/.lastcall/podinfo/annotations
    - --
    - /usr/local/bin/dumb-init
    - /usr/local/bin/consul-dataplane
    env:
    - name: INITD_POD_UID
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.uid
    - name: INITD_POD_IP
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: status.podIP
    lifecycle:
      postStart:
        exec:
          command:
          - /.lastcall/bin/initd
          - await
          - --ignore-env
          - --url=tcp://pod-ip:20000
          - --timeout=2m0s
          - --failure-file=/dev/termination-log
    name: consul-dataplane
    ports:
    - containerPort: 20000
      name: inbound
    readinessProbe:
      tcpSocket:
        port: inbound
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
      readOnly: true
    - mountPath: /.lastcall/podinfo
      name: lastcall-podinfo
      readOnly: true
  - name: main
  - args:
    - setup && vault agent
    command:
    - /.lastcall/bin/initd
    - --container=vault-agent
    - --public-keys=AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
    - --grace=10s
    - --port=4291
    - --signal-group
    - --drain=10s
    - --annotations-file=/.lastcall/podinfo/annotations
    - --
    - /bin/sh
    - -ec
    env:
    - name: INITD_POD_UID
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.uid
    name: vault-agent
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
      readOnly: true
    - mountPath: /.lastcall/podinfo
      name: lastcall-podinfo
      readOnly: true
  - command:
    - /.lastcall/bin/initd
    - --container=logs
    - --public-keys=AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
    - --grace=10s
    - --port=4292
    - --annotations-file=/.lastcall/podinfo/annotations
    - --
    - /bin/ship
    - --tag
    - $$(literal)
    env:
    - name: INITD_POD_UID
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.uid
    name: logs
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
      readOnly: true
    - mountPath: /.lastcall/podinfo
      name: lastcall-podinfo
      readOnly: true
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
      runAsUser: 65532
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
  restartPolicy: Never
  securityContext:
    runAsUser: 0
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
