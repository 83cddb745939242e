package dev.agentquota.store.usage;

import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.limit.LimiterStateCodec;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.LongUnaryOperator;

/**
 * The stored usage of one scope of a key or total. Not thread-safe.
 *
 * <p>It adds two things that the in-memory store does not need. A grant from a shared store cannot reference the
 * limiter state that it charged, so the state has a random {@linkplain #getOrAssignGenerationId generation id}, which a
 * reset or expiry invalidates. And a node may crash while it holds slots, so slots are leases: the leases are
 * authoritative, and concurrency usage is set from them before each use.
 */
public final class ScopeState {
    private record Generation(LimiterState limiter, long generationId) {}

    /** Set in a lease's stored role if a unit and a long amount follow, instead of an int slot count. */
    private static final int WEIGHTED_LEASE_FLAG = 0x40;

    private record Lease(int role, String unit, long nodeId, long expiresAt, long scaledAmount) {
        boolean isFor(Limit limit) {
            return role == LimiterStateCodec.getStoredCode(limit.getRole()) && unit.equals(limit.getUnit());
        }
    }

    private final KeyLimiterStates limiters;

    /** A list, because there are few and a linear search is faster than computing a new object's identity hash. */
    private final List<Generation> generations = new ArrayList<>(2);

    private final List<Lease> leases = new ArrayList<>();

    ScopeState(KeyLimiterStates limiters) {
        this.limiters = limiters;
    }

    /** Returns the limiter states, for changes to their rates. */
    public KeyLimiterStates getLimiters() {
        return limiters;
    }

    /** Returns the states with {@code limits} current and the leased slots counted, ready to evaluate a claim. */
    public KeyLimiterStates applyLimits(LimitSet limits, long now) {
        for (LimiterState limiter = limiters.applyLimits(limits, now); limiter != null; limiter = limiter.getNext()) {
            if (limiter.getLimit().isConcurrency()) {
                limiter.charge(sumLeasedAmounts(limiter.getLimit())
                        - Math.rint(limiter.getUsedAmount() * limiter.getLimit().getScale()));
            }
        }
        return limiters;
    }

    /** Like {@link KeyLimiterStates#computeUsage}, with concurrency usage taken from the leases. */
    public double[] computeUsage(LimitSet limits, long now) {
        double[] usage = limiters.computeUsage(limits, now);
        for (int i = 0; i < usage.length; i++) {
            usage[i] = limits.get(i).isConcurrency()
                    ? sumLeasedAmounts(limits.get(i)) / limits.get(i).getScale()
                    : usage[i];
        }
        return usage;
    }

    /** Returns the id that distinguishes this limiter state from its predecessors and successors. Never 0. */
    public long getOrAssignGenerationId(LimiterState limiter) {
        if (findGenerationId(limiter) == 0) {
            generations.add(new Generation(limiter, ThreadLocalRandom.current().nextLong(1, Long.MAX_VALUE)));
        }
        return findGenerationId(limiter);
    }

    private long findGenerationId(LimiterState limiter) {
        for (Generation generation : generations) {
            if (generation.limiter == limiter) {
                return generation.generationId;
            }
        }
        return 0;
    }

    private long sumLeasedAmounts(Limit limit) {
        return leases.stream()
                .filter(lease -> lease.isFor(limit))
                .mapToLong(Lease::scaledAmount)
                .sum();
    }

    /** Replaces a node's lease on a concurrency limit with one for the updated scaled amount. Returns the change in that amount. */
    public long updateLease(Limit limit, long nodeId, long expiresAt, LongUnaryOperator amountUpdater) {
        long totalBefore = sumLeasedAmounts(limit);
        leases.removeIf(lease -> lease.nodeId == nodeId && lease.isFor(limit));
        long heldAmount = totalBefore - sumLeasedAmounts(limit);
        long newAmount = amountUpdater.applyAsLong(heldAmount);
        if (newAmount > 0) {
            leases.add(new Lease(
                    LimiterStateCodec.getStoredCode(limit.getRole()), limit.getUnit(), nodeId, expiresAt, newAmount));
        }
        return newAmount - heldAmount;
    }

    long computeExpiryTime(long now) {
        return Math.max(limiters.computeRateExpiry(now), getLeaseExpiry());
    }

    long getLeaseExpiry() {
        long expiresAt = 0;
        for (Lease lease : leases) {
            expiresAt = Math.max(expiresAt, lease.expiresAt);
        }
        return expiresAt;
    }

    void write(DataOutput out) throws IOException {
        LimiterStateCodec.writeStates(limiters, out);
        for (LimiterState limiter : limiters.getAll()) {
            out.writeLong(findGenerationId(limiter));
        }
        out.writeInt(leases.size());
        for (Lease lease : leases) {
            boolean isWeighted = !lease.unit.equals(Limit.SLOTS);
            out.writeByte(isWeighted ? lease.role | WEIGHTED_LEASE_FLAG : lease.role);
            out.writeLong(lease.nodeId);
            out.writeLong(lease.expiresAt);
            if (isWeighted) {
                out.writeUTF(lease.unit);
                out.writeLong(lease.scaledAmount);
            } else {
                out.writeInt((int) lease.scaledAmount);
            }
        }
    }

    static ScopeState read(DataInput in, long now) throws IOException {
        ScopeState state = new ScopeState(LimiterStateCodec.readStates(in));
        for (LimiterState limiter : state.limiters.getAll()) {
            long generationId = in.readLong();
            if (generationId != 0) {
                state.generations.add(new Generation(limiter, generationId));
            }
        }
        for (int remainingCount = in.readInt(); remainingCount > 0; remainingCount--) {
            int role = in.readByte();
            long nodeId = in.readLong();
            long expiresAt = in.readLong();
            state.leases.add(
                    (role & WEIGHTED_LEASE_FLAG) == 0
                            ? new Lease(role, Limit.SLOTS, nodeId, expiresAt, in.readInt())
                            : new Lease(role & ~WEIGHTED_LEASE_FLAG, in.readUTF(), nodeId, expiresAt, in.readLong()));
        }
        state.leases.removeIf(lease -> lease.expiresAt <= now);
        return state;
    }
}
