package dev.agentquota.store.usage;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.agentquota.limit.Limit;
import dev.agentquota.limit.LimitGrammar;
import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.LimiterState;
import dev.agentquota.limit.WindowCalendar;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class KeyStateTest {
    private static final long NOW = 1_800_000_000_000_000L;
    private static final long MINUTE = 60_000_000;
    private static final Limit SLOTS = Limit.ofConcurrency(Limit.SLOTS, 4);
    private static final LimitSet LIMITS = LimitSet.of(Stream.concat(
                    LimitGrammar.parseRates("60 tokens/min, 3 usd/h, 10 usd/month", WindowCalendar.UTC)
                            .limits()
                            .stream(),
                    Stream.of(SLOTS))
            .toList());

    /** The format 1 encoding of {@link #createSampleState}, which every later release must read. */
    private static final byte[] FORMAT_1 = HexFormat.of().parseHex("""
   01000666666f48c000000370726f010000017000046b657973000400040006746f6b656e73404e000000000000404e000000
   0000000000000003938700000000015a000665172898800041ddcd6500000000000000000000000000010000000000000001
   0001000000000000000141ddcd650000000041ddcd6500000000000375736440080000000000004008000000000000000000
   00d693a400010000015a000665172898800041ddcd6500000000000000010000000001e84800000665172898800041ddcd65
   0000000041ddcd6500000000000375736440240000000000004024000000000000ffffffffffffffff020000015a00066517
   2898800041ddcd6500000000000666666f48c00041ddcd65000000000005736c6f7473401000000000000040100000000000
   000000000000000000040000015a000000000000000000000000000000000000000000000000000000000000000000000000
   00000000000000000000000000000001000000000000000007000665172c2c070000000003
   """.replace("\n", ""));

    private static KeyState createSampleState() {
        KeyState state = new KeyState();
        state.setTier("pro");
        ScopeState keys = state.getOrCreateScope("keys");
        LimiterState first = keys.applyLimits(LIMITS, NOW).getAll().get(0);
        for (int i = 0; i < 3; i++) {
            UsageAccounting.chargeCost(first.getAtOffset(i), 2, true);
        }
        keys.updateLease(SLOTS, 7, NOW + MINUTE, heldCount -> 3);
        return state;
    }

    @Test
    void roundTrips() {
        byte[] bytes = createSampleState().encode(NOW);
        KeyState decoded = KeyState.decode(bytes, NOW);
        assertThat(decoded.getTier()).isEqualTo("pro");
        assertThat(decoded.getOrCreateScope("keys").computeUsage(LIMITS, NOW)).containsExactly(2, 2, 2, 3);
        assertThat(decoded.computeActiveUntil(NOW)).isEqualTo(LIMITS.get(2).computeWindowEnd(NOW));
        assertThat(decoded.computeExpiryTime(NOW) - decoded.computeActiveUntil(NOW))
                .as("25.5 days")
                .isEqualTo(612 * 60 * MINUTE);
        assertThat(decoded.encode(NOW)).isEqualTo(bytes);
    }

    @Test
    void decodingFormat1ReleasesHoldsOnBudgets() {
        KeyState decoded = KeyState.decode(FORMAT_1, NOW);
        assertThat(decoded.getTier()).isEqualTo("pro");
        assertThat(decoded.getOrCreateScope("keys").computeUsage(LIMITS, NOW)).containsExactly(2, 0, 0, 3);
    }

    @Test
    void unrenewedLeasesExpire() {
        KeyState decoded = KeyState.decode(createSampleState().encode(NOW), NOW + MINUTE);
        assertThat(decoded.getOrCreateScope("keys").computeUsage(LIMITS, NOW + MINUTE))
                .containsExactly(0, 2, 2, 0);
    }

    @Test
    void keepsLeasesOfEachUnitApart() {
        Limit memory = Limit.ofConcurrency("gb", 80);
        LimitSet limits = LimitSet.of(List.of(SLOTS, memory));
        KeyState state = new KeyState();
        ScopeState total = state.getOrCreateScope("total");
        total.updateLease(SLOTS, 7, NOW + MINUTE, _ -> 2);
        total.updateLease(memory, 7, NOW + MINUTE, _ -> (long) memory.toScaledAmount(24.5));
        total.updateLease(memory, 8, NOW + MINUTE, _ -> (long) memory.toScaledAmount(3e6));
        ScopeState decoded = KeyState.decode(state.encode(NOW), NOW).getOrCreateScope("total");
        assertThat(decoded.computeUsage(limits, NOW)).containsExactly(2, 3_000_024.5);
        assertThat(decoded.applyLimits(limits, NOW).computeUsage(limits, NOW)).containsExactly(2, 3_000_024.5);
    }

    @Test
    void rejectsInvalidBytes() {
        byte[] otherFormat = FORMAT_1.clone();
        otherFormat[0] = 3;
        assertThatThrownBy(() -> KeyState.decode(otherFormat, NOW)).hasMessageContaining("format 3");
        assertThatThrownBy(() -> KeyState.decode(Arrays.copyOf(FORMAT_1, FORMAT_1.length - 1), NOW))
                .isInstanceOf(IllegalStateException.class);
    }
}
