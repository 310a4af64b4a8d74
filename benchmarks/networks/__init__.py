"""One conditioned model beside a sweep of fixed ones, on networks that were written without λ in mind."""
