package dev.agentquota.store.usage;

import dev.agentquota.limit.CreditAccount;
import dev.agentquota.limit.KeyLimiterStates;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.store.UsageScope;
import java.io.ByteArrayInputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;

/**
 * The complete stored state of one key or total, and its serialization. Not thread-safe.
 *
 * <p>The format is a version, the expiry time, the tier, and then sections, each a tag, a length and a body. Format 1
 * differs in the layout of credit, and its holds have no reservations, so decoding it releases them.
 */
public final class KeyState {
    private static final int VERSION = 2;

    /** Tags a section with a scope's name and its {@link ScopeState}. */
    private static final int SCOPE_TAG = 1;

    /** Tags a section with a scope's name and its {@link CreditAccount}. It follows that scope's section. */
    private static final int CREDIT_ACCOUNT_TAG = 2;

    /** Tags a section with the reset count, unless that is 0. */
    private static final int RESET_COUNT_TAG = 3;

    private final Map<String, ScopeState> scopes = new TreeMap<>();

    private String tier = "";
    private long resetCount;

    /** Creates the state of a key with one scope. */
    public static KeyState of(String scope, KeyLimiterStates limiters, String tier) {
        KeyState state = new KeyState();
        state.scopes.put(scope, new ScopeState(limiters));
        state.tier = tier;
        return state;
    }

    /** Returns the {@linkplain #computeExpiryTime expiry time} that was serialized in {@code bytes}. */
    public static long readExpiryTime(byte[] bytes) {
        return ByteBuffer.wrap(bytes).getLong(1);
    }

    /** Returns the {@linkplain UsageScope#getTier tier} of the key's latest claim. */
    public String getTier() {
        return tier;
    }

    public void setTier(String newTier) {
        tier = newTier;
    }

    /** Returns how many resets of the whole quota this state reflects, in a store that applies them lazily. */
    public long getResetCount() {
        return resetCount;
    }

    public void setResetCount(long count) {
        resetCount = count;
    }

    /**
     * Returns the state of the scope with this {@linkplain UsageScope#getName name}, creating an empty one if absent.
     */
    public ScopeState getOrCreateScope(String name) {
        return scopes.computeIfAbsent(name, _ -> new ScopeState(new KeyLimiterStates()));
    }

    /** Clears all usage except slots. */
    public void resetUsage(long now) {
        scopes.values().forEach(scope -> scope.getLimiters().resetUsage(now));
    }

    /**
     * Returns the time from which this state can be evicted without changing any decision; {@code now} if it already
     * can.
     */
    public long computeExpiryTime(long now) {
        long expiresAt = now;
        for (ScopeState scope : scopes.values()) {
            expiresAt = Math.max(expiresAt, scope.computeExpiryTime(now));
        }
        return expiresAt;
    }

    /** Like {@link #computeExpiryTime}, for the time from which the key no longer counts towards {@code max-keys}. */
    public long computeActiveUntil(long now) {
        long activeUntil = now;
        for (ScopeState scope : scopes.values()) {
            activeUntil = Math.max(
                    activeUntil, Math.max(scope.getLimiters().computeActiveUntil(now), scope.getLeaseExpiry()));
        }
        return activeUntil;
    }

    /** Returns the states by scope name. */
    public Map<String, ScopeState> getScopes() {
        return Collections.unmodifiableMap(scopes);
    }

    public byte[] encode(long now) {
        return encode(computeExpiryTime(now), new SectionBuffer());
    }

    /** Encodes this state with the given expiry time, reusing {@code bytes}. */
    public byte[] encode(long expiryTime, SectionBuffer bytes) {
        DataOutputStream out = bytes.reset();
        try {
            out.writeByte(VERSION);
            out.writeLong(expiryTime);
            out.writeUTF(tier);
            for (Map.Entry<String, ScopeState> scope : scopes.entrySet()) {
                bytes.beginSection(SCOPE_TAG);
                out.writeUTF(scope.getKey());
                scope.getValue().write(out);
                bytes.endSection();
                CreditAccount creditAccount = scope.getValue().getLimiters().getCreditAccount();
                if (creditAccount != null) {
                    bytes.beginSection(CREDIT_ACCOUNT_TAG);
                    out.writeUTF(scope.getKey());
                    creditAccount.write(out);
                    bytes.endSection();
                }
            }
            if (resetCount != 0) {
                bytes.beginSection(RESET_COUNT_TAG);
                out.writeLong(resetCount);
                bytes.endSection();
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return bytes.toByteArray();
    }

    /**
     * Deserializes a state, omitting expired leases.
     *
     * @throws IllegalStateException if the bytes are invalid, which must never be treated as empty state
     */
    public static KeyState decode(byte[] bytes, long now) {
        try (DataInputStream in = new DataInputStream(new ByteArrayInputStream(bytes))) {
            int version = in.readUnsignedByte();
            if (version != VERSION && version != 1) {
                throw new IOException(
                        "it is in format " + version + ", and this release reads formats 1 and " + VERSION);
            }
            KeyState state = new KeyState();
            in.skipNBytes(Long.BYTES);
            state.tier = in.readUTF();
            while (in.available() > 0) {
                state.readSection(in.readUnsignedByte(), in.readInt(), in, version == 1, now);
            }
            if (version == 1) {
                state.scopes.values().forEach(scope -> scope.getLimiters().releaseHolds());
            }
            return state;
        } catch (IOException | RuntimeException e) {
            throw new IllegalStateException("Stored usage cannot be read: " + e, e);
        }
    }

    private void readSection(int tag, int length, DataInputStream in, boolean isFormat1, long now) throws IOException {
        int expectedRemaining = in.available() - length;
        if (tag == SCOPE_TAG) {
            scopes.put(in.readUTF(), ScopeState.read(in, now));
        } else if (tag == CREDIT_ACCOUNT_TAG) {
            getOrCreateScope(in.readUTF())
                    .getLimiters()
                    .getOrCreateCreditAccount(LimitSet.NONE, now)
                    .read(in, isFormat1);
        } else if (tag == RESET_COUNT_TAG) {
            resetCount = in.readLong();
        } else {
            throw new IOException("unknown section tag=" + tag);
        }
        if (in.available() != expectedRemaining) {
            throw new IOException("section " + tag + " does not match its declared length=" + length);
        }
    }
}
