//! Options that tune another client's pool, caches, logging or conversions, and so mean nothing here.

/// In paragraphs: the command-line clients, JDBC, Prisma, Python, and the drivers of Go, Node, Ruby and Rust.
pub(super) const NAMES: &str = "
    compress compression-algorithms default-auth default-character-set get-server-public-key local-infile
    max-allowed-packet protocol reconnect secure-auth ssl-cipher ssl-fips-mode tls-ciphersuites zstd-compression-level

    allowLoadLocalInfile allowLoadLocalInfileInPath allowLocalInfile allowMasterDownConnections allowMultiQueries
    allowNanAndInf allowPublicKeyRetrieval allowReplicaDownConnections allowSlaveDownConnections
    allowSourceDownConnections allowUrlInLocalInfile alwaysSendSetIsolation autoClosePStmtStreams autoDeserialize
    autoReconnect autoReconnectForPools autoSlowLog blobSendChunkSize blobsAreStrings cacheCallableStmts
    cacheDefaultTimeZone cachePrepStmts cacheResultSetMetadata cacheServerConfiguration callableStmtCacheSize
    characterEncoding characterSetResults clientCertificateKeyStoreType clobberStreamingResults clobCharacterEncoding
    compensateOnDuplicateKeyUpdateCounts connectionAttributes connectionCollation connectionLifecycleInterceptors
    continueBatchOnError createDatabaseIfNotExist databaseTerm defaultAuthenticationPlugin defaultFetchSize
    detectCustomCollations disableMariaDbDriver disconnectOnExpiredPasswords dontCheckOnDuplicateKeyUpdateInSQL
    dontTrackOpenResources dumpQueriesOnException elideSetAutoCommits emptyStringsConvertToZero emulateLocators
    emulateUnsupportedPstmts enabledSSLCipherSuites enableEscapeProcessing enablePacketDebug enableQueryTimeouts
    exceptionInterceptors explainSlowQueries failOverReadOnly fallbackToSystemKeyStore fallbackToSystemTrustStore
    functionsNeverReturnBlobs gatherPerfMetrics generateSimpleParameterMetadata ha.enableJMX
    holdResultsOpenOverStatementClose includeInnodbStatusInDeadlockExceptions includeThreadDumpInDeadlockExceptions
    initialTimeout interactiveClient jdbcCompliantTruncation keyStoreType loadBalanceBlacklistTimeout
    loadBalanceBlocklistTimeout loadBalanceConnectionGroup loadBalanceStrategy logger logSlowQueries
    maintainTimeStats maxIdleTime maxPoolSize maxQuerySizeToLog maxReconnects maxRows metadataCacheSize minPoolSize
    netTimeoutForStreamingResults noAccessToProcedureBodies noDatetimeStringSync nullCatalogMeansCurrent
    nullDatabaseMeansCurrent nullNamePatternMatchesAll padCharsWithSpace paranoid passwordCharacterEncoding pedantic
    permitMysqlScheme pinGlobalTxToPhysicalConnection pool poolName prepStmtCacheSize prepStmtCacheSqlLimit
    preserveInstants profileSQL queriesBeforeRetryMaster queriesBeforeRetrySource queryInterceptors
    queryTimeoutKillsConnection readFromMasterWhenNoSlaves readFromSourceWhenNoReplicas readOnlyPropagatesToServer
    reconnectAtTxEnd relaxAutoCommit retriesAllDown rewriteBatchedStatements rollbackOnPooledClose roundRobinLoadBalance
    secondsBeforeRetryMaster secondsBeforeRetrySource sendFractionalSeconds sendFractionalSecondsForTime
    slowQueryThresholdMillis socketTimeout statementInterceptors strictUpdates tcpAbortiveClose tcpKeepAlive
    tcpKeepCount tcpKeepIdle tcpKeepInterval tcpNoDelay tcpRcvBuf tcpSndBuf tinyInt1isBit traceProtocol
    transactionReplay transformedBitIsBoolean treatMysqlDatetimeAsTimestamp treatUtilDateAsTimestamp
    trustCertificateKeyStorePassword trustCertificateKeyStoreType trustStorePassword trustStoreType useAffectedRows
    useBulkStmts useColumnNamesInFindColumn useCompression useConfigs useCursorFetch useDynamicCharsetInfo
    useFastDateParsing useFractionalSeconds useGmtMillisForDatetimes useHostsInPrivileges useInformationSchema
    useJDBCCompliantTimezoneShift useJvmCharsetConverters useLegacyDatetimeCode useLocalSessionState
    useLocalTransactionState useMysqlMetadata useNanosForElapsedTime useOldAliasMetadataBehavior usePipelineAuth
    useReadAheadInput useServerPrepStmts useSSPSCompatibleTimezoneShift useStreamLengthsInPrepStmts useTimezone
    useUnbufferedInput useUnicode useUsageAdvisor wrapperPlugins yearIsDateType zeroDateTimeBehavior

    connection_limit max_connection_lifetime max_idle_connection_lifetime pool_timeout schema statement_cache_size

    auth_plugin autocommit binary_prefix buffered charset client_flag collation connection_timeout program_name
    raise_on_warnings read_timeout use_pure write_timeout

    abs_conn_ttl abs_conn_ttl_jitter allowNativePasswords bigNumberStrings checkConnLiveness clientFoundRows
    columnsWithAlias compression conn_ttl dateStrings decimalNumbers encoding inactive_connection_ttl
    interpolateParams loc multipleStatements multiStatements parseTime pool_max pool_min prefer_socket
    reset_connection statement-cache-capacity stmt_cache_size supportBigNumbers timeout ttl_check_interval
    wait_timeout waitForConnections
";
