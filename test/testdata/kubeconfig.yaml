# As a person might keep it.
apiVersion: v1
kind: Config
current-context: shop
preferences: {}
clusters:
- name: shop
  cluster:
    server: https://shop.example.com:6443/k8s
    certificate-authority: pki/ca.crt # beside this file
    proxy-url: "socks5://proxy.example.com:1080"
    disable-compression: yes
- name: cloud
  cluster:
    server: 'https://cloud.example.com'
    tls-server-name: kubernetes
    certificate-authority-data: |
      bm90IHJlYWxseSBh
      IGNlcnRpZmljYXRl
contexts:
  - name: shop
    context: &shop {cluster: shop, user: auditor, namespace: shop}
  - name: cloud
    context:
      <<: *shop
      cluster: cloud
      user: cloud
      namespace: null
users:
- name: auditor
  user:
    tokenFile: ./token
    as: auditor
    as-uid: "42"
    as-groups: [a, b]
    as-user-extra:
      scope:
      - view
- name: cloud
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1beta1
      command: bin/login
      args:
      - token
      - --cluster=a b
      env:
      - {name: PROFILE, value: !!str 007}
      installHint: >
        Install it
        first.
      provideClusterInfo: true
