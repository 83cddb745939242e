package dev.agentquota.store.redis.connection;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.limit.Algorithm;
import dev.agentquota.limit.BalanceSnapshot;
import dev.agentquota.limit.CreditBalance;
import dev.agentquota.limit.ExactAmounts;
import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.limit.LimiterStateCodec;
import dev.agentquota.limit.WindowCalendar;
import dev.agentquota.store.StateEntry;
import java.math.BigDecimal;
import java.math.MathContext;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/**
 * The stored form of the key state of a key or total, as key_states.lua and credit.lua write it. Java reads and writes key states
 * only to export and import their balances.
 */
public final class KeyStateFormat {
    /** A key state for an import. It counts towards {@code max-keys} until {@code expiresAt}. */
    @SuppressWarnings("ArrayRecordComponent") // never changed or compared
    public record EncodedKeyState(byte[] bytes, long expiresAt, boolean isPermanent) {}

    private static final int EPOCH_OFFSET = Double.BYTES;
    private static final int TIER_OFFSET = 2 * Double.BYTES;
    private static final byte MESSAGE_PACK_DOUBLE = (byte) 0xcb;

    private KeyStateFormat() {}

    /** Encodes {@code limit} as it is stored with its limiter state. */
    public static byte[] encodeLimit(String scope, Limit limit, boolean isLongestBudget) {
        byte[] names = toBytes(scope + '\0' + limit.getUnit() + '\0');
        long period = limit.getPeriodMicros();
        return Structs.allocate(names.length + 3 + 7 * Double.BYTES)
                .put(names)
                .put((byte) LimiterStateCodec.getStoredCode(limit.getAlgorithm()))
                .put((byte) LimiterStateCodec.getStoredCode(limit.getRole()))
                .putDouble((double) (limit.toString().contains("/month") ? -period : period))
                .put((byte) (isLongestBudget ? 2 : limit.isBudget() ? 1 : 0))
                .putDouble(period == 0 ? 0 : limit.getAmount() / period)
                .putDouble(limit.getScale())
                .putDouble(limit.getCapacity())
                .putDouble(limit.getRefillQuotient())
                .putDouble(limit.getRefillNumerator())
                .putDouble(limit.getRefillDenominator())
                .array();
    }

    /** Returns the bytes between the epoch and the generation of a key state that has only an active state of one limit. */
    public static byte[] encodeCounterSignature(String encodedTier, byte[] encodedLimit) {
        return Structs.toByteArray(
                Structs.writeText(Structs.allocate(13 + 3 * encodedTier.length() + encodedLimit.length), encodedTier)
                        .putInt(0)
                        .putInt(0)
                        .putShort((short) encodedLimit.length)
                        .put(encodedLimit)
                        .put((byte) 1));
    }

    /** Returns the offset of the usage in a key state with this {@linkplain #encodeCounterSignature signature}. */
    public static int getCounterUsageOffset(byte[] signature) {
        return TIER_OFFSET + signature.length + Double.BYTES;
    }

    /** Returns the epoch of a key state, or 0 if it is empty because there is none. */
    public static double readEpoch(byte[] keyState) {
        return keyState.length == 0 ? 0 : Structs.wrap(keyState).getDouble(EPOCH_OFFSET);
    }

    /** Returns the balances in a key state, or null if it has none. {@code totalEpoch} is that of its quota's total. */
    public static StateEntry.@Nullable Balances decodeBalances(
            String quota, @Nullable String key, byte[] keyState, double totalEpoch, long now) {
        if (keyState.length == 0) {
            return null;
        }
        boolean wasReset = totalEpoch != 0 && readEpoch(keyState) != totalEpoch;
        ByteBuffer in = Structs.wrap(keyState).position(TIER_OFFSET);
        String tier = Structs.readText(in);
        Structs.readBytes(in, in.getInt());
        ByteBuffer account = Structs.wrap(Structs.readBytes(in, in.getInt()));
        List<BalanceSnapshot.Credit> credits = new ArrayList<>();
        // The count of credits is the first of two 16-bit counts.
        for (int count = account.hasRemaining() ? account.getInt() & 0xffff : 0; count > 0; count--) {
            credits.add(readCredit(account, wasReset ? Limit.FOREVER : now));
        }
        List<BalanceSnapshot.Spend> budgets = new ArrayList<>();
        while (in.hasRemaining() && !wasReset) {
            BalanceSnapshot.Spend spend = readSpend(in, now);
            if (spend != null) {
                budgets.add(spend);
            }
        }
        BalanceSnapshot snapshot = new BalanceSnapshot(budgets, credits);
        return snapshot.isEmpty()
                ? null
                : new StateEntry.Balances(quota, key == null ? "total" : "keys", key, tier, snapshot);
    }

    private static BalanceSnapshot.Credit readCredit(ByteBuffer in, long now) {
        String unit = Structs.readText(in);
        boolean isGranted = in.get() == 1;
        Structs.readAmount(in); // the sum of credits
        BigDecimal balance = Structs.readAmount(in);
        Structs.readAmount(in); // the holds
        BigDecimal overdraft = Structs.readAmount(in);
        long overdraftEnd = (long) in.getDouble();
        if (overdraftEnd <= now) {
            overdraft = BigDecimal.ZERO;
            balance = isGranted ? balance : BigDecimal.ZERO;
            overdraftEnd = 0;
        }
        Structs.readBytes(in, 4 * Double.BYTES); // the remainders of two windows
        List<CreditBalance.PeriodDraw> draws = new ArrayList<>();
        for (int count = in.getShort(); count > 0; count--) {
            draws.add(new CreditBalance.PeriodDraw(
                    (long) in.getDouble(), (long) in.getDouble(), Structs.readAmount(in), Structs.readAmount(in)));
        }
        draws.removeIf(draw -> draw.periodEnd() <= now);
        return new BalanceSnapshot.Credit(unit, balance, isGranted, overdraft, overdraftEnd, draws);
    }

    /** Reads a limiter state, and returns its settled spend if it is a budget other than a run's. */
    private static BalanceSnapshot.@Nullable Spend readSpend(ByteBuffer in, long now) {
        Limit limit = decodeBudget(Structs.readBytes(in, Short.toUnsignedInt(in.getShort())));
        Structs.readBytes(in, 1 + Double.BYTES); // the active flag and the generation
        double used = in.getDouble();
        long updatedAt = (long) in.getDouble();
        long windowEnd = (long) in.getDouble();
        double surplusNanos = Math.floor(in.getDouble() / 2);
        double counterHolds = in.getDouble();
        double[] log = decodeLog(Structs.readBytes(in, in.getInt()));
        if (limit == null) {
            return null;
        }
        boolean isWindow = limit.getAlgorithm() == Algorithm.FIXED_WINDOW;
        double settled = !isWindow ? used : now < windowEnd ? used - counterHolds : 0;
        for (int i = 0; i < log.length; i += 3) {
            boolean isExpiredSlice =
                    limit.getAlgorithm() == Algorithm.SLIDING_WINDOW && log[i] + limit.getPeriodMicros() <= now;
            settled -= isExpiredSlice ? log[i + 1] : log[i + 2];
        }
        return new BalanceSnapshot.Spend(
                limit.toString(),
                // A key state has no calendar. The window's end is exact, and the next call brings the configured
                // calendar.
                "Z",
                ExactAmounts.fromScaled(limit, settled)
                        .subtract(ExactAmounts.fromNanos(isWindow ? surplusNanos : 0))
                        .max(BigDecimal.ZERO),
                updatedAt,
                isWindow ? windowEnd : 0);
    }

    private static @Nullable Limit decodeBudget(byte[] spec) {
        int namesLength = spec.length - 3 - 7 * Double.BYTES;
        String unit = new String(spec, 0, namesLength, UTF_8).split("\0", -1)[1];
        ByteBuffer in = Structs.wrap(spec).position(namesLength);
        int algorithmCode = in.get();
        in.get();
        long period = (long) in.getDouble();
        Algorithm algorithm = Arrays.stream(Algorithm.values())
                .filter(candidate -> LimiterStateCodec.getStoredCode(candidate) == algorithmCode)
                .findFirst()
                .orElseThrow();
        if (in.get() == 0 || algorithm == Algorithm.RUN_LIMIT) {
            return null;
        }
        BigDecimal amount = new BigDecimal(in.getDouble() * Math.abs(period), new MathContext(15));
        double scale = in.getDouble();
        String burst = BigDecimal.valueOf(in.getDouble() / scale).toPlainString();
        String text = amount.toPlainString() + " " + unit + "/" + (period < 0 ? "month" : period / 1000 + "ms")
                + (algorithm == Algorithm.TOKEN_BUCKET || algorithm == Algorithm.LEAKY_BUCKET ? " burst " + burst : "")
                + " " + algorithm;
        return LimitGrammar.parseRates(text, WindowCalendar.UTC, _ -> true)
                .limits()
                .getFirst();
    }

    /** Decodes a MessagePack array of numbers that are not negative. */
    private static double[] decodeLog(byte[] packed) {
        if (packed.length == 0) {
            return new double[0];
        }
        ByteBuffer in = ByteBuffer.wrap(packed);
        int header = Byte.toUnsignedInt(in.get());
        double[] numbers = new double[header == 0xdc ? Short.toUnsignedInt(in.getShort()) : header & 0x0f];
        for (int i = 0; i < numbers.length; i++) {
            int type = Byte.toUnsignedInt(in.get());
            numbers[i] = switch (type) {
                case 0xca -> in.getFloat();
                case 0xcb -> in.getDouble();
                case 0xcc -> Byte.toUnsignedInt(in.get());
                case 0xcd -> Short.toUnsignedInt(in.getShort());
                case 0xce -> (double) Integer.toUnsignedLong(in.getInt());
                case 0xcf -> (double) in.getLong();
                default -> type;
            };
        }
        return numbers;
    }

    public static EncodedKeyState encodeBalances(StateEntry.Balances balances, long now) {
        BalanceSnapshot snapshot = balances.snapshot();
        String tier = balances.key() == null ? "" : RedisKeyLayout.encodeTier(balances.tier());
        int capacity = 64
                + 3 * tier.length()
                + 512
                        * (snapshot.budgets().size()
                                + snapshot.credits().stream()
                                        .mapToInt(credit -> 1 + credit.draws().size())
                                        .sum());
        long expiresAt = now;
        ByteBuffer account = Structs.allocate(capacity);
        if (!snapshot.credits().isEmpty()) {
            account.putInt(snapshot.credits().size());
        }
        for (BalanceSnapshot.Credit credit : snapshot.credits()) {
            writeCredit(account, credit);
            expiresAt = Math.max(expiresAt, credit.balance().signum() > 0 ? Limit.FOREVER : credit.overdraftEnd());
        }
        ByteBuffer out = Structs.writeText(Structs.allocate(capacity).position(TIER_OFFSET), tier)
                .putInt(0)
                .putInt(account.position())
                .put(Structs.toByteArray(account));
        List<LimiterState> states = snapshot.toStates().getAll();
        for (int i = 0; i < snapshot.budgets().size(); i++) {
            BalanceSnapshot.Spend spend = snapshot.budgets().get(i);
            writeState(out, balances.scope(), states.get(i), spend);
            expiresAt = Math.max(expiresAt, spend.updatedAt() + states.get(i).computeWaitMicros(0, spend.updatedAt()));
            expiresAt = Math.max(expiresAt, spend.windowEnd());
        }
        return new EncodedKeyState(
                Structs.toByteArray(out.putDouble(0, (double) expiresAt)),
                expiresAt,
                expiresAt >= Limit.FOREVER || snapshot.credits().stream().anyMatch(BalanceSnapshot.Credit::granted));
    }

    private static void writeCredit(ByteBuffer out, BalanceSnapshot.Credit credit) {
        Structs.writeText(out, credit.unit()).put((byte) (credit.granted() ? 1 : 0));
        Structs.writeAmount(out, credit.granted() ? credit.balance() : BigDecimal.ZERO);
        Structs.writeAmount(out, credit.balance());
        Structs.writeAmount(out, BigDecimal.ZERO);
        Structs.writeAmount(out, credit.overdraft())
                .putDouble((double) credit.overdraftEnd())
                .put(new byte[4 * Double.BYTES])
                .putShort((short) credit.draws().size());
        for (CreditBalance.PeriodDraw draw : credit.draws()) {
            out.putDouble((double) draw.periodMicros()).putDouble((double) draw.periodEnd());
            Structs.writeAmount(out, draw.excluded());
            Structs.writeAmount(out, draw.included());
        }
    }

    private static void writeState(ByteBuffer out, String scope, LimiterState state, BalanceSnapshot.Spend spend) {
        byte[] spec = encodeLimit(scope, state.getLimit(), false);
        double used = state.getSettledAmount();
        ByteBuffer log = ByteBuffer.allocate(1 + 3 * 9);
        if (state.getLimit().getAlgorithm() == Algorithm.SLIDING_WINDOW && used > 0) {
            log.put((byte) 0x93);
            for (double number : new double[] {(double) spend.updatedAt(), used, 0}) {
                log.put(MESSAGE_PACK_DOUBLE).putDouble(number);
            }
        }
        out.putShort((short) spec.length)
                .put(spec)
                .put((byte) 1)
                .putDouble((double) ThreadLocalRandom.current().nextLong(1, 1L << 52))
                .putDouble(used)
                .putDouble((double) spend.updatedAt())
                .putDouble((double) spend.windowEnd())
                .putDouble(2.0 * state.getSurplusNanos())
                .putDouble(0)
                .putInt(log.position())
                .put(Structs.toByteArray(log));
    }
}
