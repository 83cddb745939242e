package dev.agentquota.store;

import dev.agentquota.limit.Algorithm;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.List;

/**
 * A reference model of each algorithm's guarantee. It computes usage from the whole history in exact arithmetic,
 * counting each call at its actual cost at its admission time. It shares no code with the limiter states.
 *
 * <p>Usage is multiplied by the period, which keeps every step a finite decimal.
 */
final class ExactModel {
    sealed interface Event {
        long getTime();
    }

    static final class Charge implements Event {
        final long admittedAt;
        final BigDecimal estimate;
        BigDecimal cost;
        boolean isRefundable = true;

        Charge(long admittedAt, BigDecimal estimate) {
            this.admittedAt = admittedAt;
            this.estimate = estimate;
            this.cost = estimate;
        }

        @Override
        public long getTime() {
            return admittedAt;
        }
    }

    private record AmountChange(long getTime, BigDecimal amount) implements Event {}

    /** A bucket with a refill and a capacity of {@code amount}. */
    private record Bucket(BigDecimal amount, BigDecimal used) {
        Bucket refill(long elapsedMicros) {
            return new Bucket(
                    amount,
                    used.subtract(amount.multiply(BigDecimal.valueOf(elapsedMicros)))
                            .max(BigDecimal.ZERO));
        }
    }

    /** {@code suspended} is the bucket as it was before a cut capped its usage, which an undo restores. */
    private record BucketPair(Bucket current, Bucket suspended) {}

    private static final Bucket EMPTY_BUCKET = new Bucket(BigDecimal.ZERO, BigDecimal.ZERO);

    private final Algorithm algorithm;
    private final long period;
    private final BigDecimal initialAmount;
    private final List<Event> history = new ArrayList<>();

    ExactModel(Algorithm algorithm, long period, BigDecimal initialAmount) {
        this.algorithm = algorithm;
        this.period = period;
        this.initialAmount = initialAmount;
    }

    Charge addCharge(long now, BigDecimal cost) {
        Charge charge = new Charge(now, cost);
        history.add(charge);
        return charge;
    }

    void settleCharge(Charge charge, BigDecimal actual, long now) {
        charge.cost = charge.isRefundable ? actual.min(charge.estimate) : charge.estimate;
        if (actual.compareTo(charge.estimate) > 0) {
            addCharge(now, actual.subtract(charge.estimate));
        }
    }

    /** Lowering a bucket below its usage makes the estimates of running calls final. */
    void changeAmount(long now, BigDecimal amount) {
        if (isBucket() && computeUsageTimesPeriod(now, 0).compareTo(multiplyByPeriod(amount)) > 0) {
            for (Event event : history) {
                if (event instanceof Charge charge) {
                    charge.isRefundable = false;
                }
            }
        }
        history.add(new AmountChange(now, amount));
    }

    /** Returns whether a change could restore usage that an earlier cut has capped. */
    boolean hasSuspendedUsage(long now) {
        return isBucket() && replayBuckets(now).suspended.used.signum() > 0;
    }

    /** A sliding window's usage expires {@code expiryLagMicros} after its period. */
    BigDecimal computeUsageTimesPeriod(long now, long expiryLagMicros) {
        if (isBucket()) {
            return replayBuckets(now).current.used;
        }
        BigDecimal used = BigDecimal.ZERO;
        for (Event event : history) {
            boolean isInWindow = algorithm == Algorithm.FIXED_WINDOW
                    ? event.getTime() / period == now / period
                    : event.getTime() + period + expiryLagMicros > now;
            if (isInWindow && event instanceof Charge charge) {
                used = used.add(multiplyByPeriod(charge.cost));
            }
        }
        return used;
    }

    private BucketPair replayBuckets(long now) {
        BucketPair buckets = new BucketPair(new Bucket(initialAmount, BigDecimal.ZERO), EMPTY_BUCKET);
        long previousTime = 0;
        for (Event event : history) {
            Bucket current = buckets.current.refill(event.getTime() - previousTime);
            Bucket suspended = buckets.suspended.refill(event.getTime() - previousTime);
            previousTime = event.getTime();
            buckets = switch (event) {
                case Charge charge ->
                    new BucketPair(
                            new Bucket(current.amount, current.used.add(multiplyByPeriod(charge.cost))), suspended);
                case AmountChange change
                when change.amount.compareTo(current.amount) == 0 -> new BucketPair(current, suspended);
                case AmountChange change ->
                    resizeBucket(current.used.compareTo(suspended.used) >= 0 ? current : suspended, change.amount);
            };
        }
        return new BucketPair(buckets.current.refill(now - previousTime), buckets.suspended.refill(now - previousTime));
    }

    private BucketPair resizeBucket(Bucket bucket, BigDecimal amount) {
        BigDecimal capacity = multiplyByPeriod(amount);
        return new BucketPair(
                new Bucket(amount, bucket.used.min(capacity)),
                bucket.used.compareTo(capacity) > 0 ? bucket : EMPTY_BUCKET);
    }

    private BigDecimal multiplyByPeriod(BigDecimal amount) {
        return amount.multiply(BigDecimal.valueOf(period));
    }

    private boolean isBucket() {
        return algorithm == Algorithm.TOKEN_BUCKET || algorithm == Algorithm.LEAKY_BUCKET;
    }
}
