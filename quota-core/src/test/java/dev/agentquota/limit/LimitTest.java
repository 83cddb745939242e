package dev.agentquota.limit;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.limit.Limit.Role;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LimitTest {
    static Limit parseLimit(String text) {
        return LimitGrammar.parseRates(text, WindowCalendar.UTC).limits().get(0);
    }

    @ParameterizedTest
    @CsvSource({
        "10/min sliding-window, 2, LOAN, 20/min sliding-window",
        "10/min sliding-window, 0.5, SCALED, 5/min",
        "10/min burst 2, 0.1, LOAN, 1/min",
        "10/min burst 2, 0.1, SCALED, 1/min burst 0.2",
        "2 usd/min, 0.1, LOAN, 0.2 usd/min",
        "2/min fixed-window, 0.1, LOAN, 0.2/min fixed-window"
    })
    void loanKeepsAlgorithmAndScaledRateUsesTokenBucket(String limitText, double factor, Role role, String expected) {
        assertThat(parseLimit(limitText).multiplyBy(factor, role)).hasToString(expected);
    }

    @ParameterizedTest
    @CsvSource({"100, 0.29, SCALED, 29", "3, 0.5, LOAN, 1", "3, 0.1, LOAN, 0", "3, 0.1, SCALED, 1", "0, 0.5, SCALED, 0"
    })
    void concurrencyRoundsDownButScaledLimitKeepsOneSlot(int slotCount, double factor, Role role, double expected) {
        assertThat(Limit.ofConcurrency(Limit.SLOTS, slotCount)
                        .multiplyBy(factor, role)
                        .getAmount())
                .isEqualTo(expected);
    }

    @ParameterizedTest
    @CsvSource({"SCALED, 2, 3", "SCALED, 8, 0", "LOAN, 8, -3"})
    void scaledLimitAdmitsOversizedCostAtZeroUsage(Role role, double cost, double expectedMaxUsage) {
        Limit halvedLimit = parseLimit("10 tokens/min").multiplyBy(0.5, role);
        assertThat(halvedLimit.computeMaxUsage(halvedLimit.toScaledAmount(cost), 0))
                .isEqualTo(expectedMaxUsage * halvedLimit.getScale());
    }
}
