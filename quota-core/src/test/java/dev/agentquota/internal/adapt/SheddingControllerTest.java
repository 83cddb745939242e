package dev.agentquota.internal.adapt;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SheddingControllerTest {
    /**
     * Each sample is {@code second=load}. The expected factors are for BACKGROUND, LOW and NORMAL after the last
     * sample.
     */
    @ParameterizedTest
    @CsvSource({
        "0.8, 0=0.8, 1, 1, 1",
        "0.8, 0=0.9, 0, 0.1, 1",
        "0.8, 0=0.95, 0, 0.1, 0.75",
        "0.8, 0=7, 0, 0.1, 0.5",
        "0.8, 0=1 10=0, 0, 0.1, 0.5",
        "0.8, 0=1 15=0, 0, 0.1, 0.75",
        "0.8, 0=1 15=0 25=0, 0, 0.55, 1",
        "0.8, 0=1 30=0, 1, 1, 1",
        "0.8, 0=1 9=1 19=0, 0, 0.1, 0.5",
        "0.8, 0=1 9=0.85 15=0, 0, 0.1, 0.75",
        "0.8, 0=1 99=0.76, 0, 1, 1",
        "0.8, 0=1 99=0.74, 1, 1, 1",
        "0.8, 0=1 99=0.74 100=0.76, 1, 1, 1",
        "0.8, 0=1 29=0.801 38=0, 0, 1, 1",
        "0.8, 0=1 29=0.801 39=0, 1, 1, 1",
        "0.04, 0=1 99=0.03, 0, 1, 1",
        "0.04, 0=1 99=0.02, 1, 1, 1"
    })
    void pressureRisesImmediatelyAndDecaysWithHysteresis(
            double threshold, String samples, double expectedBackground, double expectedLow, double expectedNormal) {
        SheddingController controller = new SheddingController();
        for (String sample : samples.split(" ", -1)) {
            String[] fields = sample.split("=", -1);
            double load = Double.parseDouble(fields[1]);
            controller.recordLoad(load, threshold, (1000 + Long.parseLong(fields[0])) * 1_000_000);
            assertThat(controller.getLoad()).isEqualTo(load);
        }
        assertThat(List.of(controller.getBackgroundFactor(), controller.getLowFactor(), controller.getNormalFactor()))
                .containsExactly(expectedBackground, expectedLow, expectedNormal);
    }
}
