# As Redisson 3.x writes it: the login is in the block, and every default is spelt out.
---
clusterServersConfig:
  nodeAddresses:
  - "rediss://shard-a.example:7001"
  - "rediss://${SAMPLE_SHARD:-shard-b.example}:7002"
  username: "billing"
  password: "hunter2"
  clientName: "billing-api"
  timeout: 2500
  connectTimeout: 4000
  sslEnableEndpointIdentification: false
  sslKeystore: null
  sslProvider: "JDK"
  readMode: "SLAVE"
  masterConnectionPoolSize: 32
  loadBalancer: !<org.redisson.connection.balancer.RandomLoadBalancer> {}
  natMapper: !<org.redisson.api.DefaultNatMapper> {}
  nameMapper: !<org.redisson.api.DefaultNameMapper> {}
  credentialsResolver: !<org.redisson.client.DefaultCredentialsResolver> {}
nettyThreads: 8
codec: !<org.redisson.codec.Kryo5Codec> {}
lockWatchdogTimeout: 12000
slavesSyncTimeout: 750
