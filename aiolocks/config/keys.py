"""The keys of Redisson 3.x and 4.x files, by what we do with them."""

from typing import Final

from aiolocks.config.options import TLS_OPTIONS

# Each block's own keys; the first is the one that it needs for an address.
BLOCKS: Final = {
    "singleServerConfig": ("address",),
    "masterSlaveServersConfig": ("masterAddress", "slaveAddresses"),
    "replicatedServersConfig": ("nodeAddresses",),
    "clusterServersConfig": ("nodeAddresses",),
    "sentinelServersConfig": ("sentinelAddresses", "masterName", "sentinelUsername", "sentinelPassword"),
}
IN_BLOCK: Final = ("database", "clientName", "timeout", "connectTimeout")
AT_TOP: Final = ("lockWatchdogTimeout", "checkLockSyncedSlaves", "slavesSyncTimeout", "aiolocks")
IN_EITHER: Final = (
    *("username", "password"),
    *("sslVerificationMode", "sslEnableEndpointIdentification", "sslTruststore", "sslProtocols"),
)

# The block `aiolocks` is ours, for what Redisson has no key for.
OWN_SETTINGS: Final = ("namespace", "replicas", "restartGrace", "allowEviction")
OWN_TLS: Final = tuple(
    name
    for name in TLS_OPTIONS
    if name not in ("ssl_ca_certs", "ssl_cert_reqs", "ssl_check_hostname", "ssl_min_version")
)

# These change where or how securely a client connects. Each is refused, with this advice, unless it is
# empty or names Redisson's default class.
_PEM: Final = "give PEM files as ssl_certfile and ssl_keyfile in an aiolocks block"
_DIRECT: Final = "servers must be reachable at the addresses they announce"
_ONE: Final = "locks need one primary for each name; use one of the five ordinary server blocks"
REFUSED: Final = {
    "sslKeystore": _PEM,
    "sslKeyManagerFactory": _PEM,
    "sslTrustManagerFactory": "give a PEM file as sslTruststore",
    "sslCiphers": "give OpenSSL's names as ssl_ciphers in an aiolocks block",
    "nameMapper": "use a namespace",
    "commandMapper": "commands must have their usual names",
    "natMapper": _DIRECT,
    "natMap": _DIRECT,
    "credentialsResolver": "give username and password, or pass a redis.asyncio client",
    "secretKey": "give the password unencrypted, as ${VARIABLE}",
    "connectionManager": _ONE,
    "proxyServersConfig": _ONE,
    "multiClusterServersConfig": _ONE,
    "multiSentinelServersConfig": _ONE,
}

# These only tune the JVM client.
_IGNORED = """
    addressResolverGroupFactory checkMasterLinkStatus checkSentinelsList checkSlaveStatusWithSyncing
    checkSlotsCoverage class cleanUpKeysAmount codec codecProvider connectionListener
    connectionMinimumIdleSize connectionPoolSize credentialsReapplyInterval decodeInExecutor dnsMonitoring
    dnsMonitoringInterval dnsMonitoringTimes eagerConnectionRelease eventLoopGroup executor failedAttempts
    failedSlaveCheckInterval failedSlaveNodeDetector failedSlaveReconnectionInterval fairLockWaitTimeout
    fallbackLoadingToMaster idleConnectionTimeout keepAlive keepPubSubOrder lazyInitialization loadBalancer
    lockWatchdogBatchSize masterConnectionMinimumIdleSize masterConnectionPoolSize maxCleanUpDelay meterMode
    meterRegistryProvider minCleanUpDelay monitorIPChanges nettyExecutor nettyHook nettyThreads
    performanceMode pingConnectionInterval pingTimeout protocol readMode reconnectionDelay
    reconnectionTimeout redissonReferenceEnabled referenceCodecProvider referenceEnabled registrationKey
    reliableTopicWatchdogTimeout resolverProvider retryAttempts retryDelay retryInterval scanInterval
    sentinelsDiscovery shardedSubscriptionMode slaveConnectionMinimumIdleSize slaveConnectionPoolSize
    slaveNotUsed slaveSubscriptionConnectionMinimumIdleSize slaveSubscriptionConnectionPoolSize slots
    sslKeystorePassword sslKeystoreType sslProvider sslTruststorePassword storageMemoryUsageListener
    storageStatisticsInterval subscriptionConnectionMinimumIdleSize subscriptionConnectionPoolSize
    subscriptionMode subscriptionTimeout subscriptionsPerConnection tcpKeepAlive tcpKeepAliveCount
    tcpKeepAliveIdle tcpKeepAliveInterval tcpNoDelay tcpUserTimeout threads topicSlots tracingProvider
    transportMode useLinuxNativeEpoll useScriptCache useThreadClassLoader valkeyCapabilities
"""
ANYWHERE: Final = (*IN_EITHER, *REFUSED, *_IGNORED.split())
