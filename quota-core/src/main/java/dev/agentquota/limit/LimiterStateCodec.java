package dev.agentquota.limit;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInput;
import java.io.DataInputStream;
import java.io.DataOutput;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;

/**
 * Serializes {@link KeyLimiterStates} with their limits and open reservations. Stores persist these bytes, so the
 * layout must not change.
 */
public final class LimiterStateCodec {
    // The index in each list is the stored code.
    private static final List<Algorithm> ALGORITHMS = List.of(
            Algorithm.TOKEN_BUCKET,
            Algorithm.SLIDING_WINDOW,
            Algorithm.FIXED_WINDOW,
            Algorithm.LEAKY_BUCKET,
            Algorithm.CONCURRENCY,
            Algorithm.RUN_LIMIT);
    private static final List<Limit.Role> ROLES = List.of(Limit.Role.OWN, Limit.Role.LOAN, Limit.Role.SCALED);

    /** Constructing a limit costs far more than parsing its fields, and most keys share a few limits. */
    private static final Map<LimitFields, Limit> LIMIT_CACHE = new ConcurrentHashMap<>();

    private static final Map<List<Limit>, LimitSet> LIMIT_SET_CACHE = new ConcurrentHashMap<>();

    /** Set in the code of the role if the unit is derived from {@link Limit#USD}. */
    private static final int MONEY_FLAG = 0x40;

    private static final int MAX_CACHE_SIZE = 1000;

    private record LimitFields(
            String unit, double amount, double burst, long period, int algorithm, int role, String calendar) {
        Limit toLimit() {
            return new Limit(
                    unit,
                    amount,
                    burst,
                    period,
                    ALGORITHMS.get(algorithm),
                    ROLES.get(role & ~MONEY_FLAG),
                    WindowCalendar.parse(calendar),
                    (role & MONEY_FLAG) != 0);
        }
    }

    private LimiterStateCodec() {}

    public static void writeStates(KeyLimiterStates limiters, DataOutput out) throws IOException {
        List<LimiterState> states = limiters.getAll();
        out.writeShort(limiters.getCurrentLimits().size());
        out.writeShort(states.size());
        for (LimiterState limiter : states) {
            writeLimit(limiter.limit, out);
            out.writeLong(limiter.updatedAt);
            out.writeDouble(limiter.used);
            limiter.writeState(out);
        }
    }

    public static KeyLimiterStates readStates(DataInput in) throws IOException {
        int currentLimitCount = in.readUnsignedShort();
        List<LimiterState> states = new ArrayList<>();
        for (int remainingCount = in.readUnsignedShort(); remainingCount > 0; remainingCount--) {
            LimiterState limiter = LimiterState.createEmpty(readLimit(in), in.readLong());
            limiter.used = in.readDouble();
            limiter.readState(in);
            states.add(limiter);
        }
        List<Limit> limits = new ArrayList<>(currentLimitCount);
        states.subList(0, currentLimitCount).forEach(limiter -> limits.add(limiter.limit));
        return KeyLimiterStates.of(cache(LIMIT_SET_CACHE, limits, LimitSet::of), states);
    }

    /** Encodes limits without their configuration time. The result is cached and must not be modified. */
    public static byte[] encodeLimits(LimitSet limits) {
        byte[] encoded = limits.encodedLimits;
        if (encoded == null) {
            ByteArrayOutputStream bytes = new ByteArrayOutputStream();
            try (DataOutputStream out = new DataOutputStream(bytes)) {
                out.writeBoolean(limits.allowsCredit);
                out.writeShort(limits.getEnforced().size());
                out.writeShort(limits.getNonLoanCount());
                for (int i = 0; i < limits.getNonLoanCount(); i++) {
                    out.writeShort(limits.getLoanIndex(i));
                }
                for (int i = 0; i < limits.size(); i++) {
                    writeLimit(limits.get(i), out);
                }
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
            encoded = bytes.toByteArray();
            limits.encodedLimits = encoded;
        }
        return encoded;
    }

    /** Decodes the result of {@link #encodeLimits}. */
    public static LimitSet decodeLimits(byte[] bytes) {
        try (DataInputStream in = new DataInputStream(new ByteArrayInputStream(bytes))) {
            boolean allowsCredit = in.readBoolean();
            int enforcedCount = in.readUnsignedShort();
            int[] loanIndexes = new int[in.readUnsignedShort()];
            for (int i = 0; i < loanIndexes.length; i++) {
                loanIndexes[i] = in.readShort();
            }
            List<Limit> limits = new ArrayList<>();
            while (in.available() > 0) {
                limits.add(readLimit(in));
            }
            return new LimitSet(limits, enforcedCount, loanIndexes, 0, allowsCredit);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Returns the code with which all stores persist an algorithm. */
    public static int getStoredCode(Algorithm algorithm) {
        return ALGORITHMS.indexOf(algorithm);
    }

    /** Returns the code with which all stores persist a role. */
    public static int getStoredCode(Limit.Role role) {
        return ROLES.indexOf(role);
    }

    static void writeLimit(Limit limit, DataOutput out) throws IOException {
        byte[] encoded = limit.encoded;
        if (encoded == null) {
            ByteArrayOutputStream bytes = new ByteArrayOutputStream();
            writeLimitFields(limit, new DataOutputStream(bytes));
            encoded = bytes.toByteArray();
            limit.encoded = encoded;
        }
        out.write(encoded);
    }

    private static void writeLimitFields(Limit limit, DataOutput out) throws IOException {
        out.writeUTF(limit.getUnit());
        out.writeDouble(limit.getAmount());
        out.writeDouble(limit.getBurst());
        out.writeLong(limit.getDeclaredPeriod());
        out.writeByte(getStoredCode(limit.getAlgorithm()));
        boolean isDerivedMoney = limit.isMoney() && !limit.getUnit().equals(Limit.USD);
        out.writeByte(getStoredCode(limit.getRole()) | (isDerivedMoney ? MONEY_FLAG : 0));
        out.writeUTF(limit.getCalendar().getId());
    }

    static Limit readLimit(DataInput in) throws IOException {
        LimitFields fields = new LimitFields(
                in.readUTF(),
                in.readDouble(),
                in.readDouble(),
                in.readLong(),
                in.readByte(),
                in.readByte(),
                in.readUTF());
        return cache(LIMIT_CACHE, fields, LimitFields::toLimit);
    }

    private static <K, V> V cache(Map<K, V> cache, K key, Function<K, V> factory) {
        if (cache.size() > MAX_CACHE_SIZE) {
            cache.clear();
        }
        return cache.computeIfAbsent(key, factory);
    }
}
