package com.example;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.webflux.test.autoconfigure.WebFluxTest;
import org.springframework.test.web.reactive.server.WebTestClient;

@WebFluxTest
class FluxSliceTest extends SliceContract {
    @Autowired
    WebTestClient webClient;

    @Override
    int getStatus(String path) {
        return webClient.get()
                .uri(path)
                .header("X-Tenant", "acme")
                .exchange()
                .returnResult(String.class)
                .getStatus()
                .value();
    }
}
