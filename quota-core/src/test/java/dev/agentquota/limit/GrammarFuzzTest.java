package dev.agentquota.limit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.code_intelligence.jazzer.junit.FuzzTest;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Any text either parses to limits that round-trip through formatting, or gives a clear error. {@code JAZZER_FUZZ=1}
 * generates inputs beyond the seeds.
 */
class GrammarFuzzTest {
    private static final List<String> TOKENS = List.of(
            "1",
            "0",
            "60",
            "0.5",
            "30,000",
            "999999999999.999",
            "1e-9",
            "k",
            "M",
            " ",
            " ",
            "/",
            "/",
            " per ",
            ",",
            ", ",
            "tokens",
            "usd",
            "TPM",
            "rps",
            "min",
            "s",
            "5s",
            "day",
            "month",
            "PT1M",
            " burst ",
            " leaky-bucket",
            " fixed-window",
            " token-bucket",
            "unlimited",
            "-",
            "_",
            "é");

    @ValueSource(
            strings = {
                "60/min burst 5",
                "30,000 TPM, 2/s leaky-bucket",
                "unlimited tokens/day",
                "0.5 usd per PT1H sliding-window"
            })
    @FuzzTest(maxDuration = "60s")
    void roundTripsOrReportsError(String text) {
        if (text != null) {
            checkRoundTrip(text);
        }
    }

    @Test
    void roundTripsRandomTokenSequences() {
        SplittableRandom random = new SplittableRandom(1);
        Stream<String> texts = Stream.generate(() -> random.ints(1 + random.nextInt(7), 0, TOKENS.size())
                .mapToObj(TOKENS::get)
                .collect(Collectors.joining()));
        assertThat(texts.limit(60_000).filter(GrammarFuzzTest::checkRoundTrip).count())
                .isGreaterThan(300);
    }

    @ParameterizedTest
    @ValueSource(strings = {"1", "1 ", "1,", "1_", "a", " ", "per", "1s", "burst 1", "1/s "})
    void rejectsLongRepetitionsWithClearError(String fragment) {
        for (String prefix : List.of("", "1/", "1 ")) {
            assertThat(checkRoundTrip(prefix + fragment.repeat(1990 / fragment.length()) + "?"))
                    .isFalse();
        }
        assertThatThrownBy(() -> LimitGrammar.parseRates(fragment.repeat(1_000_000), WindowCalendar.UTC))
                .hasMessageContaining("at most 2000 characters");
    }

    private static boolean checkRoundTrip(String text) {
        RateSetting rates;
        try {
            rates = LimitGrammar.parseRates(text, WindowCalendar.UTC);
        } catch (IllegalArgumentException e) {
            assertThat(e)
                    .as(text)
                    .isExactlyInstanceOf(IllegalArgumentException.class)
                    .hasMessageMatching("(?s)(cannot read the limit|there is no limit|a rate has at most).*");
            assertThat(e.getCause() == null ? e : e.getCause())
                    .as(text)
                    .isExactlyInstanceOf(IllegalArgumentException.class);
            return false;
        }
        assertThat(LimitGrammar.parseRates(rates.toString(), WindowCalendar.UTC))
                .as(text)
                .isEqualTo(rates);
        return true;
    }
}
