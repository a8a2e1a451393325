metadata:
  annotations:
    kubectl.kubernetes.io/default-container: main
    traffic.sidecar.istio.io/excludeInboundPorts: 9000,4291
spec:
  containers:
  - args:
    - proxy
    - --domain
    - $(POD_NAMESPACE).svc
    command:
    - /.lastcall/bin/initd
    - --container=istio-proxy
    - --public-keys=AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
    - --grace=10s
    - --port=4291
    - --quit-url=http://localhost:15020/quitquitquit
    - --carries-traffic
    - --annotations-file=/.lastcall/podinfo/annotations
    - --
    - /usr/local/bin/pilot-agent
    env:
    - name: INITD_POD_UID
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: metadata.uid
    futureField: the proxy's
    lifecycle:
      postStart:
        exec:
          command:
          - /.lastcall/bin/initd
          - await
          - --ignore-env
          - --url=http://localhost:15021/healthz/ready
          - --timeout=2m0s
          - --failure-file=/dev/termination-log
      preStop:
        exec:
          command:
          - drain
    name: istio-proxy
    readinessProbe:
      httpGet:
        path: /healthz/ready
        port: 15021
    resources:
      limits:
        memory: 1Gi
      requests:
        cpu: 100m
        ephemeral-storage: 1Gi
        memory: 128Mi
    volumeMounts:
    - mountPath: /.lastcall/bin
      name: lastcall-bin
      readOnly: true
    - mountPath: /.lastcall/podinfo
      name: lastcall-podinfo
      readOnly: true
  - futureField: main's
    name: main
    ports:
    - containerPort: 4290
  futureField: kept
  initContainers:
  - command:
    - /initd
    - install
    - /.lastcall/bin
    image: lastcall:test
    imagePullPolicy: IfNotPresent
    name: lastcall-install
    resources:
      limits:
        memory: 1Gi
      requests:
        cpu: 100m
        memory: 128Mi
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
    - istio-iptables
    - -d
    - 15090,15021,9000,15020,4291
    - -x
    - ""
    name: istio-init
  restartPolicy: Never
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
