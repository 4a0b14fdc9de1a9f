import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.NetworkInterface;
import java.net.URI;
import java.util.Collections;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.awscore.client.builder.AwsAsyncClientBuilder;
import software.amazon.awssdk.awscore.client.builder.AwsClientBuilder;
import software.amazon.awssdk.http.Protocol;
import software.amazon.awssdk.http.nio.netty.NettyNioAsyncHttpClient;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.cloudwatch.CloudWatchAsyncClient;
import software.amazon.awssdk.services.dynamodb.DynamoDbAsyncClient;
import software.amazon.awssdk.services.kinesis.KinesisAsyncClient;
import software.amazon.kinesis.common.ConfigsBuilder;
import software.amazon.kinesis.common.InitialPositionInStream;
import software.amazon.kinesis.common.InitialPositionInStreamExtended;
import software.amazon.kinesis.coordinator.Scheduler;
import software.amazon.kinesis.lifecycle.events.*;
import software.amazon.kinesis.metrics.NullMetricsFactory;
import software.amazon.kinesis.processor.ShardRecordProcessor;
import software.amazon.kinesis.processor.SingleStreamTracker;
import software.amazon.kinesis.retrieval.polling.PollingConfig;

/**
 * The KCL 3.x contender, on CBOR. Its arguments are the URLs of Kinesis and DynamoDB, the stream
 * and the poll interval in milliseconds. It answers each line of input with a sample.
 */
public final class Speed implements ShardRecordProcessor {
  /** As often as millrace checkpoints. After every batch would cost Java more. */
  private static final long CHECKPOINT_NANOS = 3_300_000_000L;

  private static final AtomicLong records = new AtomicLong();
  private static final Set<String> shardsRead = ConcurrentHashMap.newKeySet();
  private static volatile boolean measuring;

  private String shard;
  private long checkpointed = System.nanoTime();

  public static void main(String[] args) throws Exception {
    for (NetworkInterface link : Collections.list(NetworkInterface.getNetworkInterfaces())) {
      if (link.isUp() && !link.isLoopback()) {
        throw new IllegalStateException("the network must have only loopback, but has " + link);
      }
    }
    Scheduler scheduler = scheduler(args[0], args[1], args[2], Long.parseLong(args[3]));
    new Thread(() -> {
      scheduler.run();
      System.exit(1);
    }).start();

    var questions = new BufferedReader(new InputStreamReader(System.in));
    for (String question; (question = questions.readLine()) != null; ) {
      measuring |= question.equals("begin");
      long cpu = ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
      System.out.println("{\"Clock\":" + System.nanoTime() + ",\"CPU\":" + cpu
          + ",\"Shards\":" + shardsRead.size() + ",\"Records\":" + records + "}");
    }
    System.exit(0);
  }

  private static Scheduler scheduler(String kinesisUrl, String dynamoUrl, String stream, long poll) {
    KinesisAsyncClient kinesis = client(KinesisAsyncClient.builder(), kinesisUrl);
    var oldest = InitialPositionInStreamExtended.newInitialPosition(InitialPositionInStream.TRIM_HORIZON);
    var configs = new ConfigsBuilder(new SingleStreamTracker(stream, oldest), "speed", kinesis,
        client(DynamoDbAsyncClient.builder(), dynamoUrl), client(CloudWatchAsyncClient.builder(), dynamoUrl),
        "java", Speed::new);

    // A short sync interval only skips a pause at the start.
    var leases = configs.leaseManagementConfig().shardSyncIntervalMillis(500);
    // Otherwise the Scheduler's constructor calls the EC2 metadata address.
    leases.workerUtilizationAwareAssignmentConfig().disableWorkerMetrics(true);
    if (!leases.workerUtilizationAwareAssignmentConfig().disableWorkerMetrics()) {
      throw new IllegalStateException("worker metrics are still enabled");
    }
    var polling = new PollingConfig(kinesis).idleTimeBetweenReadsInMillis(poll);
    return new Scheduler(configs.checkpointConfig(), configs.coordinatorConfig(), leases,
        configs.lifecycleConfig(), configs.metricsConfig().metricsFactory(new NullMetricsFactory()),
        configs.processorConfig(), configs.retrievalConfig().retrievalSpecificConfig(polling));
  }

  private static <B extends AwsClientBuilder<B, C> & AwsAsyncClientBuilder<B, C>, C> C client(B builder, String url) {
    builder.httpClientBuilder(NettyNioAsyncHttpClient.builder().protocol(Protocol.HTTP1_1));
    builder.credentialsProvider(StaticCredentialsProvider.create(AwsBasicCredentials.create("local", "local")));
    return builder.region(Region.US_EAST_1).endpointOverride(URI.create(url)).build();
  }

  @Override
  public void initialize(InitializationInput input) {
    shard = input.shardId();
  }

  @Override
  public void processRecords(ProcessRecordsInput input) {
    records.addAndGet(input.records().size());
    shardsRead.add(shard);
    if (System.nanoTime() - checkpointed < CHECKPOINT_NANOS) {
      return;
    }
    checkpointed = System.nanoTime();
    try {
      input.checkpointer().checkpoint();
    } catch (Exception e) {
      fault(e);
    }
  }

  @Override
  public void leaseLost(LeaseLostInput input) {
    fault(new IllegalStateException("lost the lease of " + shard));
  }

  /** A slow start can cost a worker its first leases, which it then takes again. */
  private static void fault(Exception cause) {
    if (measuring) {
      System.err.println("a fault would skew the figures: " + cause);
      System.exit(1);
    }
  }

  @Override
  public void shardEnded(ShardEndedInput input) {}

  @Override
  public void shutdownRequested(ShutdownRequestedInput input) {}
}
