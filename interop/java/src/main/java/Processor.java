import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import software.amazon.kinesis.exceptions.InvalidStateException;
import software.amazon.kinesis.exceptions.ShutdownException;
import software.amazon.kinesis.lifecycle.events.InitializationInput;
import software.amazon.kinesis.lifecycle.events.LeaseLostInput;
import software.amazon.kinesis.lifecycle.events.ProcessRecordsInput;
import software.amazon.kinesis.lifecycle.events.ShardEndedInput;
import software.amazon.kinesis.lifecycle.events.ShutdownRequestedInput;
import software.amazon.kinesis.processor.RecordProcessorCheckpointer;
import software.amazon.kinesis.processor.ShardRecordProcessor;
import software.amazon.kinesis.retrieval.KinesisClientRecord;

/**
 * Prints a line for each thing that happens to a shard, as {@code <epoch microseconds> <kind>
 * <shard> <payload>}, and checkpoints after every batch.
 */
final class Processor implements ShardRecordProcessor {
  /** How many more records of this shard are handled. The rest are ignored, and not checkpointed. */
  private long remaining = Long.getLong("limit", Long.MAX_VALUE);

  private String shard;
  private KinesisClientRecord last;

  @Override
  public void initialize(InitializationInput input) {
    shard = input.shardId();
    print("assigned", "-");
  }

  @Override
  public void processRecords(ProcessRecordsInput input) {
    for (KinesisClientRecord record : input.records()) {
      if (remaining-- > 0) {
        print("record", StandardCharsets.UTF_8.decode(record.data()).toString());
        last = record;
      }
    }
    checkpoint(input.checkpointer());
  }

  @Override
  public void shutdownRequested(ShutdownRequestedInput input) {
    checkpoint(input.checkpointer());
    print("revoked", "-");
  }

  @Override
  public void leaseLost(LeaseLostInput input) {
    print("lost", "-");
  }

  @Override
  public void shardEnded(ShardEndedInput input) {
    try {
      input.checkpointer().checkpoint();
      print("ended", "-");
    } catch (InvalidStateException | ShutdownException e) {
      System.err.println("could not finish " + shard + ": " + e);
    }
  }

  private void checkpoint(RecordProcessorCheckpointer checkpointer) {
    try {
      if (last != null) {
        checkpointer.checkpoint(last.sequenceNumber(), last.subSequenceNumber());
      }
    } catch (InvalidStateException | ShutdownException e) {
      System.err.println("could not checkpoint " + shard + ": " + e);
    }
  }

  private void print(String kind, String payload) {
    long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    System.out.println(now + " " + kind + " " + shard + " " + payload);
  }
}
